"""How a server is started: all that a rollback must bring back beside the files."""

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
MARKER = "BI100_SERVER"  # in the environment of what we start, so that orphaned workers can be found
WHOLE, IMAGE = "container", "image"  # the managers of a container that is its server: the site's own, and one of ours
# Nodes and containers' labels hold hashes of these fields. Any later one counts only where it is set.
_ALWAYS_STORED = (
    *("manager", "command", "env", "dir", "user", "port", "unit"),
    *("start_command", "stop_command", "log", "found", "container"),
)


@dataclass(frozen=True)
class Launch:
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
    found: bool = False  # as we found it: the site's own unit or commands start it, with nothing of ours
    container: Mapping[str, Any] = field(default_factory=dict, repr=False)  # see _places/container/launches
    key_python: str = ""  # the interpreter that hands the key to SGLang; see sglang_key
    # These follow from the others, and so are no part of the identity.
    address: str = ""  # the one that the server binds, unless that is all of them
    files: Mapping[str, str | None] = field(default_factory=dict)  # see inputs; each with its hash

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
        """The settings say nothing of a server."""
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
        found = (self.env.get(KEY), option(inner(self.server_command), "--api-key"))
        return [*dict.fromkeys(key for key in found if key)]

    def key(self) -> str:
        return next(iter(self.api_keys()), "")

    def program(self) -> list[str]:
        """Return the words to run, which become the command."""
        first = [self.key_python, "-c", inspect.getsource(sglang_key)] if self.key_python else []
        return [*first, *self.command]

    def identity(self) -> str:
        # The site's container decides the rest, and shows it differently while it runs and while it doesn't.
        return fingerprint(
            self.container["id"] if self.manager == WHOLE else replace(self, address="", files={}).dump()
        )

    def matches(self, other: Launch) -> bool:
        """A launch of format 1 has no `files`, and isn't restarted for that."""
        same_files = not (self.files and other.files) or self.files == other.files
        return self.identity() == other.identity() and same_files

    def interpreter(self, python: str) -> Interpreter:
        """Python puts the working directory first on the path for `-m` and `-c`, and else the script's folder."""
        programs = (word for word in self.command if word in ("-m", "-c") or word.endswith((".py", *ENGINES)))
        script = next(programs, "-m")
        if script in ("-m", "-c"):
            return Interpreter(python, self.context())
        path = python if script in ENGINES else os.path.join(self.dir, script)
        return Interpreter(python, self.context(), os.path.dirname(path))


def _more_keys(command: Sequence[str], first: slice) -> bool:
    """Newer vLLM takes several, which its variable can't hold. In `serve --api-key KEY MODEL`, the model follows."""
    follows = any(not word.startswith("-") for word in command[first.stop : first.stop + 1])
    after_serve = command[command.index("serve") + 1] if "serve" in command[:-1] else ""
    return follows and first.stop - first.start == 2 and not after_serve.startswith("-")


def split_key(command: Sequence[str]) -> tuple[list[str], str]:
    """Return the command without `--api-key`, and the key that counts. A flag with several keys stays."""
    rest, keys = list(command), []
    while found := position(rest, "--api-key"):
        if _more_keys(rest, found[0]):
            return list(command), ""
        del rest[found[0]]
        keys.append(found[1])
    return rest, next(iter(keys), "")


def without_key(command: Sequence[str], env: Mapping[str, str]) -> dict[str, Any]:
    """Move the key of a vLLM that we found from its command to its environment, where that can't change the key."""
    rest, key = split_key(command)
    if key and is_vllm(command) and (env.get(KEY) or key) == key:
        return {"command": rest, "env": {**env, KEY: key}}
    return {"command": list(command), "env": dict(env)}


def with_key(command: Sequence[str], env: Mapping[str, str], python: str) -> dict[str, Any]:
    """Return the fields of a launch whose engine gets the variable's key, or else the flag's, unseen by `ps`."""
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
    """`binds` is the port, where the engine has said it."""
    given = {**settings.env, **(patch_env or {}), **settings.service_env}
    if settings.api_key:
        given[KEY] = settings.api_key
    for name, value in given.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or isinstance(value, (dict, list)) or "\0" in str(value):
            raise Refusal(f"{name!r} in bi100_env or bi100_service_env is not a variable's name with a plain value.")
    env = {name: text(value) for name, value in given.items() if value is not None}
    command, manager = words(settings.service_command, "service_command"), settings.service_manager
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
