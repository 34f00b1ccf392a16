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

# Variables that a login, a terminal, sudo, systemd or a container engine sets, and that no operator chose.
_INCIDENTAL = re.compile(
    r"_|PWD|OLDPWD|SHLVL|SHELL|TERM\w*|COLORTERM|LS_COLORS|LESS\w*|MAIL|MOTD_SHOWN|LOGNAME|USER|HOSTNAME|DISPLAY"
    r"|TMUX\w*|STY|WINDOW|COLUMNS|LINES|PS1|HIST\w+|(SSH|SUDO|XDG_SESSION|DBUS|VSCODE|BASH_FUNC|ANSIBLE)_.*"
    r"|XDG_RUNTIME_DIR|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|MEMORY_PRESSURE_\w+|NOTIFY_SOCKET|container"
    rf"|{MARKER}|BI100_CHILD"
)
_SUPPLIED = {"PATH": PATH, "LANG": "C.UTF-8"}  # the defaults that every server which we start gets


def own_env(env: Mapping[str, str]) -> dict[str, str]:
    """Return those of a live process's variables that someone meant the server to have."""
    meant = (name for name in env if name.isascii() and name.isidentifier() and not _INCIDENTAL.fullmatch(name))
    return {name: env[name] for name in meant if _SUPPLIED.get(name) != env[name]}


def _flags(words: Sequence[str]) -> dict[str, Any]:
    """Return each flag's value, or True for a switch."""
    return {name: " ".join(given) if given else True for name, given in command.flags(words).items()}


def _first_flag(server_command: Sequence[str]) -> int:
    """Return the index of the server's first flag. A short one before the entry point is the interpreter's."""
    words = inner(server_command)
    entry_point = len(words) - len(server_words(server_command))
    for index, word in enumerate(words):
        if word.startswith("--") or (index > entry_point and FLAG.match(word)):
            return index
    return len(words)


def _settings_by_name(launch: Launch) -> dict[str, Any]:
    """Return a launch's program, flags, variables and other settings, each under the name that a plan shows."""
    words = inner(launch.server_command)
    first = _first_flag(launch.server_command)
    container = launch.container
    others = {
        "image": launch.image and launch.image.rpartition(":")[2][:12],
        "container options": shlex.join([*container.get("options", ()), *container.get("network", ())]),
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


def _changes_beyond_flags(old: Launch, new: Launch) -> Iterator[tuple[str, str, str]]:
    """Yield the name, old value and new value of what comparing the flags would miss.

    That is the contents of the files that the server reads, and a change to the earlier use of a repeated flag.
    """
    for path in sorted(old.files.keys() & new.files.keys()):
        yield f"contents of {path}", str(old.files[path])[:12], str(new.files[path])[:12]
    old_flags = [flag.written for flag in command.split_flags(old.server_command)]
    new_flags = [flag.written for flag in command.split_flags(new.server_command)]
    repeats_a_flag = len(set(old_flags)) < len(old_flags)
    if old_flags == new_flags and repeats_a_flag and _settings_by_name(old) == _settings_by_name(new):
        yield "command", shlex.join(old.server_command), shlex.join(new.server_command)


def between(old: Launch | None, new: Launch | None) -> list[dict[str, Any]]:
    """Return the `name`, `old` and `new` of each setting that differs, with secrets masked. None stands for unset."""
    before = _settings_by_name(old) if old and old.managed else {}
    after = _settings_by_name(new) if new and new.managed else {}
    if old and new:
        for name, old_value, new_value in _changes_beyond_flags(old, new):
            before[name] = old_value
            after[name] = new_value
    secrets: list[str] = []
    for launch in (old, new):
        if launch and launch.managed:
            secrets += redact.secrets_in(launch.env, launch.server_command)

    def masked(name: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return redact.MASK if redact.is_secret(name) else redact.text(value, secrets)

    return [
        {"name": name, "old": masked(name, before.get(name)), "new": masked(name, after.get(name))}
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]
