"""How one launch differs from another, flag by flag and variable by variable. Nothing here touches a disk."""

from __future__ import annotations

import re
import shlex
from typing import Any, Iterator, Mapping, Sequence

from .._base import redact
from .._base.machine import PATH
from . import command
from .command import FLAG, inner, server_words
from .launch import MARKER, Launch

# What a login, a terminal, sudo, systemd or a container engine sets, and no operator chose.
_INCIDENTAL = re.compile(
    r"_|PWD|OLDPWD|SHLVL|SHELL|TERM\w*|COLORTERM|LS_COLORS|LESS\w*|MAIL|MOTD_SHOWN|LOGNAME|USER|HOSTNAME|DISPLAY"
    r"|TMUX\w*|STY|WINDOW|COLUMNS|LINES|PS1|HIST\w+|(SSH|SUDO|XDG_SESSION|DBUS|VSCODE|BASH_FUNC|ANSIBLE)_.*"
    r"|XDG_RUNTIME_DIR|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|MEMORY_PRESSURE_\w+|NOTIFY_SOCKET|container"
    rf"|{MARKER}|BI100_CHILD"
)
_SUPPLIED = {"PATH": PATH, "LANG": "C.UTF-8"}  # to every server that we start


def own_env(env: Mapping[str, str]) -> dict[str, str]:
    """Of a live process's environment, what someone meant the server to have."""
    meant = (name for name in env if name.isascii() and name.isidentifier() and not _INCIDENTAL.fullmatch(name))
    return {name: env[name] for name in meant if _SUPPLIED.get(name) != env[name]}


def _flags(words: Sequence[str]) -> dict[str, Any]:
    """Each flag's value, or True for a switch."""
    return {name: " ".join(given) if given else True for name, given in command.flags(words).items()}


def _described(launch: Launch) -> dict[str, Any]:
    words = inner(launch.server_command)
    entry = len(words) - len(server_words(launch.server_command)) if server_words(launch.server_command) else len(words)
    flags = (at for at, word in enumerate(words) if word.startswith("--") or (at > entry and FLAG.match(word)))
    first = next(flags, len(words))
    where = launch.container
    others = {
        "image": launch.image and launch.image.rpartition(":")[2][:12],
        "container options": shlex.join([*where.get("options", ()), *where.get("network", ())]),
        "API key given": launch.key_python and "in a private --config file",
        "manager": launch.manager,
        "unit": launch.unit,
        "start command": shlex.join(launch.start_command),
        "stop command": shlex.join(launch.stop_command),
        "directory": launch.dir,
        "user": launch.user,
        "port": str(launch.port),
    }
    program = {"program": shlex.join(words[:first])} if first else {}
    given = {name: value for name, value in others.items() if value}
    return {**program, **_flags(words[first:]), **own_env(launch.env), **given}


def _hidden(old: Launch, new: Launch) -> Iterator[tuple[str, str, str]]:
    """What the flags don't show: edits to the files that they name, and to a flag that is given twice."""
    for path in sorted(old.files.keys() & new.files.keys()):
        yield f"contents of {path}", str(old.files[path])[:12], str(new.files[path])[:12]
    then, now = ([word.partition("=")[0] for word in each.server_command if FLAG.match(word)] for each in (old, new))
    if then == now and len(set(then)) < len(then) and _described(old) == _described(new):
        yield "command", shlex.join(old.server_command), shlex.join(new.server_command)


def between(old: Launch | None, new: Launch | None) -> list[dict[str, Any]]:
    """Each setting's `name`, `old` and `new`, with secrets masked. None stands for one that isn't set."""
    launches = [each if each and each.managed else None for each in (old, new)]
    then, now = (_described(each) if each else {} for each in launches)
    for name, *values in _hidden(old, new) if old and new else ():
        then[name], now[name] = values
    secrets = [secret for each in launches if each for secret in redact.secrets_in(each.env, each.server_command)]

    def shown(name: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return redact.MASK if redact.is_secret(name) else redact.text(value, secrets)

    return [
        {"name": name, "old": shown(name, then.get(name)), "new": shown(name, now.get(name))}
        for name in {**then, **now}
        if (then.get(name)) != (now.get(name))
    ]
