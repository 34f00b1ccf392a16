"""How one launch differs from another, flag by flag and variable by variable. Nothing here touches a disk."""

from __future__ import annotations

import re
import shlex
from typing import Any, Mapping, Sequence

from .._base import redact
from .._base.machine import PATH
from .command import inner, server_words
from .launch import MARKER, Launch

# What a login, a terminal, sudo, systemd or a container engine sets, and no operator chose.
_INCIDENTAL = re.compile(
    r"_|PWD|OLDPWD|SHLVL|SHELL|TERM\w*|COLORTERM|LS_COLORS|LESS\w*|MAIL|MOTD_SHOWN|LOGNAME|USER|HOSTNAME|DISPLAY"
    r"|TMUX\w*|STY|WINDOW|COLUMNS|LINES|PS1|HIST\w+|(SSH|SUDO|XDG_SESSION|DBUS|VSCODE|BASH_FUNC|ANSIBLE)_.*"
    r"|XDG_RUNTIME_DIR|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|MEMORY_PRESSURE_\w+|NOTIFY_SOCKET|container"
    rf"|{MARKER}|BI100_CHILD"
)
_SUPPLIED = {"PATH": PATH, "LANG": "C.UTF-8"}  # to every server that we start
_FLAG = re.compile(r"--?[A-Za-z]")


def own_env(env: Mapping[str, str]) -> dict[str, str]:
    """Of a live process's environment, what someone meant the server to have."""
    meant = (name for name in env if name.isascii() and name.isidentifier() and not _INCIDENTAL.fullmatch(name))
    return {name: env[name] for name in meant if _SUPPLIED.get(name) != env[name]}


def _flags(words: Sequence[str]) -> dict[str, Any]:
    """Each flag's value, or True for a switch. As for the server, the last of two counts."""
    values: dict[str, list[str]] = {}
    last: list[str] = []
    for word in words:
        if _FLAG.match(word):
            name, equals, value = word.partition("=")
            last = values[name.replace("_", "-")] = [value] if equals else []
        else:
            last.append(word)
    return {name: " ".join(given) if given else True for name, given in values.items()}


def _described(launch: Launch) -> dict[str, Any]:
    words = inner(launch.server_command)
    entry = len(words) - len(server_words(launch.server_command) or words)
    flags = (at for at, word in enumerate(words) if word.startswith("--") or (0 < entry < at and _FLAG.match(word)))
    first = next(flags, len(words))
    where = launch.container
    return {
        "program": shlex.join(words[:first]),
        **_flags(words[first:]),
        **own_env(launch.env),
        "image": launch.image and launch.image.rpartition(":")[2][:12],
        "container options": shlex.join([*where.get("options", ()), *where.get("network", ())]),
        "manager": launch.manager,
        "unit": launch.unit,
        "start command": shlex.join(launch.start_command),
        "stop command": shlex.join(launch.stop_command),
        "directory": launch.dir,
        "user": launch.user,
        "port": str(launch.port),
    }


def between(old: Launch | None, new: Launch | None) -> list[dict[str, Any]]:
    """Each setting's `name`, `old` and `new`, with secrets masked. None stands for one that isn't set."""
    launches = [each if each and each.managed else None for each in (old, new)]
    then, now = (_described(each) if each else {} for each in launches)
    if old and new:
        for path in old.files.keys() & new.files.keys():
            then[f"contents of {path}"], now[f"contents of {path}"] = (
                str(old.files[path])[:12],
                str(new.files[path])[:12],
            )
    secrets = [secret for each in launches if each for secret in redact.secrets_in(each.env, each.server_command)]

    def shown(name: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return redact.MASK if redact.is_secret(name) else redact.text(value, secrets)

    return [
        {"name": name, "old": shown(name, then.get(name) or None), "new": shown(name, now.get(name) or None)}
        for name in {**then, **now}
        if (then.get(name) or None) != (now.get(name) or None)
    ]
