"""How a server is started: all that a rollback must bring back beside the files."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, replace
from typing import Any, Mapping, Sequence

from .._base.errors import Refusal
from .._base.machine import Context, Interpreter
from .._base.settings import fill
from .._base.store import fingerprint
from .command import DEFAULT_PORT, is_vllm, option, port, position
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

    def key(self) -> str:
        return self.env.get(KEY) or option(self.command, "--api-key")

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
        script = next((word for word in self.command if word in ("-m", "-c") or word.endswith((".py", "vllm"))), "-m")
        if script in ("-m", "-c"):
            return Interpreter(python, self.context())
        path = python if script == "vllm" else os.path.join(self.dir, script)
        return Interpreter(python, self.context(), os.path.dirname(path))


def _more_keys(command: Sequence[str], first: slice) -> bool:
    """Newer vLLM takes several, which its variable can't hold. In `serve --api-key KEY MODEL`, the model follows."""
    follows = any(not word.startswith("-") for word in command[first.stop : first.stop + 1])
    after_serve = command[command.index("serve") + 1] if "serve" in command[:-1] else ""
    return follows and first.stop - first.start == 2 and not after_serve.startswith("-")


def without_key(command: Sequence[str], env: Mapping[str, str]) -> dict[str, Any]:
    """Move vLLM's key from the command, where `ps` and the server's own log would show it, to the environment."""
    rest = list(command)
    found = position(rest, "--api-key") if is_vllm(rest) else None
    if not found or _more_keys(rest, found[0]):
        return {"command": rest, "env": dict(env)}
    del rest[found[0]]
    return without_key(rest, {KEY: found[1], **env})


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
        **without_key(command, env),
        dir=settings.service_dir,
        user=settings.service_user or "",
        port=settings.service_port or binds or port(command) or DEFAULT_PORT,
        unit=re.sub(r"\.service$", "", settings.service_unit) + ".service" if manager.startswith("systemd") else "",
        start_command=words(settings.service_start_command, "service_start_command"),
        stop_command=words(settings.service_stop_command, "service_stop_command"),
        log=settings.service_log or "",
    )
