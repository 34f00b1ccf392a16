"""Who started the run, from which inventory, and with which options, as the report keeps them."""

from __future__ import annotations

import contextlib
import getpass
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from ansible import constants

from ...module_utils._base import programs, redact
from ...module_utils._base.errors import Refusal
from .._inputs import ansible_internals
from .._inputs.settings import HostSettings, secrets_of
from .._inputs.specs import OPTIONS
from .._reporting.advice import WITHHELD, assignment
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
# These options are free text that may hold a secret, so the report leaves them out.
_NOT_KEPT = ("ssh_common_args", "ssh_extra_args", "sftp_extra_args", "scp_extra_args")
# Settings that are meant for one run only, and that a suggested command must not repeat.
_ONE_SHOT = (
    "bi100_plan",
    "bi100_unlock",
    "bi100_probe_again",
    "bi100_accept",
    "bi100_accept_answers",
    "bi100_force",
    "bi100_allow_open",
)
# Prefixes of the settings that apply to only one playbook.
_OF_THE_JOB = ("bi100_rollback_to", "bi100_maintenance")


def of_this_run(secrets: Sequence[str]) -> Json:
    """Return the report's `by`, `inventory` and `command`."""
    given = ansible_internals.command_line_options()
    sources = [str(source) for source in given.get("inventory") or constants.DEFAULT_HOST_LIST]
    return {
        "by": {"user": getpass.getuser(), "controller": socket.gethostname()},
        "inventory": inventory(sources),
        "command": command(given, secrets),
    }


def inventory(sources: Sequence[str]) -> Json:
    """Return the inventory's sources, and the commit of the first one's folder, which is empty outside git."""
    described = {"sources": [short(source) for source in sources], "commit": "", "dirty": False}
    paths = [Path(source).resolve() for source in sources if Path(source).exists()]
    if not paths:
        return described
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        folder = paths[0] if paths[0].is_dir() else paths[0].parent
        # Untracked files count only if they belong to the inventory, since reports may lie in the same folder.
        own = [str(path) for path in (paths[0], folder / "group_vars", folder / "host_vars")]
        described["commit"] = _git(folder, "rev-parse", "HEAD")
        edited = _git(folder, "status", "--porcelain", "--untracked-files=no", "--", ".")
        described["dirty"] = bool(edited or _git(folder, "status", "--porcelain", "--", *own))
    return described


def _git(folder: Path, *words: str) -> str:
    git = ["git", "--no-optional-locks", "-C", str(folder), *words]
    done = programs.run(git, timeout=10)
    done.check_returncode()
    return done.stdout.decode(errors="replace").strip()


def command(given: Mapping[str, Any], secrets: Sequence[str] = ()) -> Json:
    """Return the parts from which the report suggests commands for the same fleet. `given` are Ansible's options.

    Variables that may be secret are replaced with `-e @FILE` for a file that doesn't exist. The suggested command then
    fails until the user supplies them.
    """
    options = list(_flags(given))
    job_options: list[str] = []
    withheld: list[str] = []
    for text in given.get("extra_vars") or ():
        if text.startswith("@"):
            options += ["-e", f"@{short(text[1:])}"]
            continue
        variables = {name: value for name, value in _inline(text).items() if name not in _ONE_SHOT}
        for name, value in variables.items():
            if not _is_public(name, value, secrets):
                shown_name = name if name.isidentifier() else "..."  # any other name may be part of a secret value
                withheld.append(f"-e {shown_name}")
            elif name.startswith(_OF_THE_JOB):
                job_options += ["-e", assignment(name, value)]
            else:
                options += ["-e", assignment(name, value)]
    if withheld:
        options += ["-e", f"@{WITHHELD}"]
    dropped = [f"--{name.replace('_', '-')}" for name in _NOT_KEPT if given.get(name)]
    return {
        "directory": str(Path.cwd()),
        "playbooks": [short(playbook) for playbook in given.get("args") or ()],
        "options": options,
        "job_options": job_options,
        "limit": given.get("subset") or "",
        "dropped": [*dropped, *withheld],
    }


def _flags(given: Mapping[str, Any]) -> Iterator[str]:
    """Yield the words of those options that say how to reach the fleet, unless they are at their defaults."""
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
            arguments = [value] if isinstance(value, str) else value
            for argument in arguments:
                yield from (flag, short(str(argument)))


def _inline(text: str) -> dict[str, Any]:
    """Return the variables in the text of one `-e`, which is YAML or a list of assignments."""
    if not text.startswith(("{", "[")):
        return ansible_internals.parse_assignments(text)
    try:
        return {str(name): value for name, value in yaml.safe_load(text).items()}
    except yaml.YAMLError:  # one of Ansible's own tags, such as !vault
        return {"{...}": None}


def _is_public(name: str, value: object, secrets: Sequence[str]) -> bool:
    """Return whether a variable is one of our settings, and holds no secret.

    The value is first converted to the setting's type, because `-e name=...` gives a mapping or a command as one
    string.
    """
    if name not in OPTIONS:
        return False
    try:
        checked = HostSettings({name: value}.get, {name: None}, overrides={})[name]
    except Refusal:  # an invalid value can't be searched for secrets
        return False
    return not secrets_of(name, checked) and redact.deep(checked, secrets) == checked


def short(path: str) -> str:
    """Return a path relative to the current folder, if it is inside that. Ansible makes paths absolute.

    A path stays absolute if its relative form would look like an option.
    """
    inside = path.removeprefix(f"{Path.cwd()}/")
    return path if inside.startswith("-") else inside
