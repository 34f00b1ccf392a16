"""Who started the run, from which inventory, and with which options, as the report keeps them."""

from __future__ import annotations

import contextlib
import functools
import getpass
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from ansible import constants, context
from ansible.parsing.splitter import parse_kv

from ...module_utils._base import redact
from .._inputs.specs import OPTIONS, PREFIX
from .._reporting.advice import assignment
from .._rollout.state import Json

_FLAGS = {
    "inventory": "-i",
    "vault_ids": "--vault-id",
    "vault_password_files": "--vault-password-file",
    "ask_vault_pass": "--ask-vault-pass",
    "remote_user": "-u",
    "private_key_file": "--private-key",
    "connection": "-c",
    "ask_pass": "--ask-pass",
    "connection_password_file": "--connection-password-file",
    "become": "--become",
    "become_method": "--become-method",
    "become_user": "--become-user",
    "become_ask_pass": "--ask-become-pass",
    "become_password_file": "--become-password-file",
}
_NOT_KEPT = ("ssh_common_args", "ssh_extra_args", "sftp_extra_args", "scp_extra_args")  # free text, so perhaps secret
_ONE_SHOT = ("bi100_plan", "bi100_unlock", "bi100_probe_again", "bi100_accept_answers", "bi100_force")
_OF_THE_JOB = ("bi100_rollback_to", "bi100_maintenance")  # beginnings of names that mean nothing to another playbook
_SECRET = ("bi100_api_key", "bi100_notify_url")


@functools.cache
def of_this_run() -> Json:
    """The report's `by`, `inventory` and `command`."""
    given = context.CLIARGS
    sources = [str(each) for each in given.get("inventory") or constants.DEFAULT_HOST_LIST]
    return {
        "by": {"user": getpass.getuser(), "controller": socket.gethostname()},
        "inventory": inventory(sources),
        "command": command(given),
    }


def inventory(sources: Sequence[str]) -> Json:
    """The commit is that of the first source's folder, and is empty outside git."""
    found = {"sources": [short(each) for each in sources], "commit": "", "dirty": False}
    for path in [Path(each).resolve() for each in sources if Path(each).exists()][:1]:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            folder = path if path.is_dir() else path.parent
            # Of the files that git doesn't know, only the inventory's own count: reports may lie beside them.
            own = [str(each) for each in (path, folder / "group_vars", folder / "host_vars")]
            found["commit"] = _git(folder, "rev-parse", "HEAD")
            edited = _git(folder, "status", "--porcelain", "--untracked-files=no", "--", ".")
            found["dirty"] = bool(edited or _git(folder, "status", "--porcelain", "--", *own))
    return found


def _git(folder: Path, *words: str) -> str:
    git = ["git", "--no-optional-locks", "-C", str(folder), *words]
    done = subprocess.run(git, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=True)
    return done.stdout.decode(errors="replace").strip()


def command(given: Mapping[str, Any]) -> Json:
    """What it takes to write a command for the same fleet. `given` are Ansible's parsed options."""
    options = list(_flags(given))
    again: list[str] = []
    dropped = [f"--{name.replace('_', '-')}" for name in _NOT_KEPT if given.get(name)]
    for text in given.get("extra_vars") or ():
        if text.startswith("@"):
            options += ["-e", f"@{short(text[1:])}"]
            continue
        variables = {name: value for name, value in _inline(text).items() if name not in _ONE_SHOT}
        dropped += [f"-e {name}" for name, value in variables.items() if not _is_public(name, value)]
        for name, value in variables.items():
            if _is_public(name, value):
                (again if name.startswith(_OF_THE_JOB) else options).extend(("-e", assignment(name, value)))
    return {
        "directory": str(Path.cwd()),
        "playbooks": [short(each) for each in given.get("args") or ()],
        "options": options,
        "job_options": again,
        "limit": given.get("subset") or "",
        "dropped": dropped,
    }


def _flags(given: Mapping[str, Any]) -> Iterator[str]:
    usual = {
        "connection": constants.DEFAULT_TRANSPORT,
        "become_method": constants.DEFAULT_BECOME_METHOD,
        "remote_user": constants.DEFAULT_REMOTE_USER,
    }
    for name, flag in _FLAGS.items():
        value = given.get(name)
        if value is True:
            yield flag
        elif value and value != usual.get(name):
            for each in [value] if isinstance(value, str) else value:
                yield from (flag, short(str(each)))


def _inline(text: str) -> dict[str, Any]:
    if not text.startswith(("{", "[")):
        return dict(parse_kv(text))
    try:
        return {str(name): value for name, value in yaml.safe_load(text).items()}
    except yaml.YAMLError:  # one of Ansible's own tags, such as !vault
        return {"{...}": None}


def _is_public(name: str, value: object) -> bool:
    if not name.startswith(PREFIX) or name not in OPTIONS or name in _SECRET:
        return False
    words = [str(each) for each in value] if isinstance(value, list) else str(value).split()
    text = " ".join(words)
    return not redact.secrets_in(value if isinstance(value, dict) else {}, words) and redact.text(text) == text


def short(path: str) -> str:
    """Ansible makes paths absolute."""
    inside = path.removeprefix(f"{Path.cwd()}/")
    return path if inside.startswith("-") else inside
