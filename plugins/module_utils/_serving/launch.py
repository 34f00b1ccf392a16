"""How a server is started. Together with the patched files, this is what a rollback restores."""

from __future__ import annotations

import inspect
import os
import re
from dataclasses import dataclass, field, replace
from typing import Any, Mapping, Sequence

from .._base.errors import Refusal
from .._base.machine import Context, Interpreter
from .._base.settings import fill
from .._base.store import fingerprint
from . import sglang_key
from .command import DEFAULT_PORT, ENGINES, inner, is_vllm, option, port, position, serves_sglang
from .settings import ServiceSettings, text, words

KEY = "VLLM_API_KEY"
# A variable in the environment of every server that we start, by which we find orphaned workers too.
MARKER = "BI100_SERVER"
WHOLE = "container"  # the manager for a site's own container whose command starts the server
IMAGE = "image"  # the manager for a container that we create from a baked image
# Nodes and containers' labels store a hash of the launch, which always includes these fields. A newer field is included
# only when it is set, so that adding a field doesn't change the stored hashes.
_ALWAYS_STORED = (
    *("manager", "command", "env", "dir", "user", "port", "unit"),
    *("start_command", "stop_command", "log", "found", "container"),
)


@dataclass(frozen=True)
class Launch:
    """A server's command, with its environment and its manager. Nodes store this, and its hash."""

    manager: str = "process"
    command: Sequence[str] = field(default_factory=list, repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    dir: str = "/"
    user: str = ""
    port: int = 8000
    unit: str = ""
    start_command: Sequence[str] = field(default_factory=list, repr=False)
    stop_command: Sequence[str] = field(default_factory=list, repr=False)
    log: str = ""
    found: bool = False  # true for the launch of a server that ran before our first change
    container: Mapping[str, Any] = field(default_factory=dict, repr=False)  # see _places/container/launches
    key_python: str = ""  # the Python that runs the launcher `sglang_key`, if that is needed
    # These follow from the others, and so are no part of the identity.
    address: str = ""  # the address that the server binds, or "" if it binds all
    # Hashes of the config file and wrapper scripts that the server reads, by path. See `inputs`.
    files: Mapping[str, str | None] = field(default_factory=dict)

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Launch:
        return fill(cls, data)

    def dump(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in _ALWAYS_STORED or value}

    @property
    def managed(self) -> bool:
        return self.manager != "none"

    @property
    def blank(self) -> bool:
        """Whether the settings say nothing of a server."""
        return self.manager == "process" and not self.command

    @property
    def server_command(self) -> Sequence[str]:
        return self.command or self.container.get("command", ())

    @property
    def image(self) -> str | None:
        return self.container.get("image")

    def context(self, **more_env: str) -> Context:
        return Context({**self.env, **more_env}, self.dir, self.user)

    def api_keys(self) -> list[str]:
        """Return the keys that the server may want. vLLM 0.6.3 prefers its variable, and other engines their flag."""
        candidates = (self.env.get(KEY), option(inner(self.server_command), "--api-key"))
        return list(dict.fromkeys(key for key in candidates if key))

    def key(self) -> str:
        """Return the first of the API keys, or nothing."""
        return next(iter(self.api_keys()), "")

    def program(self) -> list[str]:
        """Return the command line to execute: the command, behind the launcher `sglang_key` if that is needed."""
        first = [self.key_python, "-c", inspect.getsource(sglang_key)] if self.key_python else []
        return [*first, *self.command]

    def identity(self) -> str:
        """Return a hash that changes whenever the server must be started anew."""
        if self.manager == WHOLE:
            # The container's id is enough, since the container decides the other fields. Those can't be hashed: we read
            # different values from a running container than from a stopped one.
            return fingerprint(self.container["id"])
        return fingerprint(replace(self, address="", files={}).dump())

    def matches(self, other: Launch) -> bool:
        """Return whether two launches start the same server.

        A launch that was stored in format 1 has no `files`. That doesn't count as a difference, since it would restart
        the server for nothing.
        """
        same_files = not (self.files and other.files) or self.files == other.files
        return self.identity() == other.identity() and same_files

    def interpreter(self, python: str) -> Interpreter:
        """Return how to run Python so that it imports what the server does.

        Python puts the working directory first on the path for `-m` and `-c`, and else the script's folder.
        """
        programs = (word for word in self.command if word in ("-m", "-c") or word.endswith((".py", *ENGINES)))
        script = next(programs, "-m")
        if script in ("-m", "-c"):
            return Interpreter(python, self.context())
        path = python if script in ENGINES else os.path.join(self.dir, script)
        return Interpreter(python, self.context(), os.path.dirname(path))


def _more_keys(command: Sequence[str], first_key: slice) -> bool:
    """Return whether --api-key has more keys after the first. Newer vLLM takes several, but its variable holds one.

    In `serve --api-key KEY MODEL`, the word after the key is the model, and not a second key.
    """
    word_follows = first_key.stop < len(command) and not command[first_key.stop].startswith("-")
    key_is_own_word = first_key.stop - first_key.start == 2
    after_serve = command[command.index("serve") + 1] if "serve" in command[:-1] else ""
    model_comes_later = after_serve.startswith("-")
    return word_follows and key_is_own_word and not model_comes_later


def split_key(command: Sequence[str]) -> tuple[list[str], str]:
    """Return the command without `--api-key`, and the key of the last such flag.

    If a flag has several keys, the command is returned unchanged, with an empty key.
    """
    rest = list(command)
    keys = []  # the last in the command comes first
    while given := position(rest, "--api-key"):
        where, key = given
        if _more_keys(rest, where):
            return list(command), ""
        del rest[where]
        keys.append(key)
    return rest, keys[0] if keys else ""


def without_key(command: Sequence[str], env: Mapping[str, str]) -> dict[str, Any]:
    """Return the `command` and `env` of an existing server, with vLLM's API key moved from the flag to the variable.

    Nothing is moved for another engine, or if the variable already holds a different key.
    """
    rest, key = split_key(command)
    variable_agrees = not env.get(KEY) or env[KEY] == key
    if key and is_vllm(command) and variable_agrees:
        return {"command": rest, "env": {**env, KEY: key}}
    return {"command": list(command), "env": dict(env)}


def with_key(command: Sequence[str], env: Mapping[str, str], python: str) -> dict[str, Any]:
    """Return the fields of a launch that passes the API key without showing it in `ps`.

    The key comes from VLLM_API_KEY, or else from --api-key. vLLM gets it in that variable, and SGLang through the
    launcher `sglang_key`. Any other command is left unchanged.
    """
    rest, flag = split_key(command)
    key = env.get(KEY) or flag
    if not key or not (is_vllm(command) or serves_sglang(command)):
        return {"command": list(command), "env": dict(env)}
    fields = {"command": rest, "env": {**env, KEY: key}}
    if not serves_sglang(command):
        return fields
    if key.startswith("-"):
        raise Refusal("SGLang would take an API key that begins with `-` for a flag. Choose another bi100_api_key.")
    return {**fields, "key_python": python}


def declared(settings: ServiceSettings, patch_env: Mapping[str, str] | None = None, binds: int | None = None) -> Launch:
    """Return the launch that the settings describe. `binds` is the server's port, if the engine has told us."""
    given = {**settings.env, **(patch_env or {}), **settings.service_env}
    if settings.api_key:
        given[KEY] = settings.api_key
    for name, value in given.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or isinstance(value, (dict, list)) or "\0" in str(value):
            raise Refusal(f"{name!r} in bi100_env or bi100_service_env is not a variable's name with a plain value.")
    env = {name: text(value) for name, value in given.items() if value is not None}
    command = words(settings.service_command, "service_command")
    manager = settings.service_manager
    return Launch(
        manager=manager,
        **with_key(command, env, settings.python),
        dir=settings.service_dir,
        user=settings.service_user or "",
        port=settings.service_port or binds or port(command) or DEFAULT_PORT,
        unit=re.sub(r"\.service$", "", settings.service_unit) + ".service" if manager.startswith("systemd") else "",
        start_command=words(settings.service_start_command, "service_start_command"),
        stop_command=words(settings.service_stop_command, "service_stop_command"),
        log=settings.service_log or "",
    )
