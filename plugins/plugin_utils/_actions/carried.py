"""The variables that discover.yml copies into the new inventory, from the present inventory and the command line."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from ansible.errors import AnsibleError

from ...module_utils._base import redact
from ...module_utils._base.store import fingerprint
from .._inputs import ansible_internals, vaulted
from .._inputs.settings import plain, secrets_of
from .._inputs.specs import OPTIONS, PREFIX

_CONNECTION = re.compile(
    r"ansible_(host|port|user|connection|password|private_key\w*|timeout|pipelining|remote_tmp|host_key_checking"
    r"|python_interpreter|become\w*|(ssh(?!_host_key_\w+_public)|scp|sftp|su|sudo|shell|paramiko|docker|podman|kubectl)_\w+)"
)
_OPTIONS = {
    "remote_user": "ansible_user",
    **{name: f"ansible_{name}" for name in ("become", "become_user", "become_method", "connection")},
    **{name: f"ansible_{name}" for name in ("private_key_file", "ssh_common_args", "ssh_extra_args")},
}
_NAMES_A_FILE = re.compile(r".*_(file|dir|path|checking)")
# Any other setting that is given with -e is meant for this run alone.
_LASTING = ("bi100_state_dir", "bi100_container_engine")


def carried(hostvars: Any, host: str, extra: Collection[str]) -> dict[str, Any]:
    """Return a host's settings and connection variables. `extra` names the variables that were given with -e.

    A secret's value is replaced with its name and a digest.
    """
    variables = _from_command_line()
    raw = ansible_internals.unresolved_variables(hostvars, host)
    for name in map(str, raw):
        if _is_lasting_setting(name, extra) or _CONNECTION.fullmatch(name):
            with contextlib.suppress(AnsibleError):  # the host's own task has named what is undefined
                variables[name] = plain(hostvars[host][name])
    return {
        name: {"secret": name, "digest": fingerprint(value)} if _is_secret(name, value, raw) else value
        for name, value in variables.items()
        if value is not None
    }


def _from_command_line() -> dict[str, Any]:
    """Return the variables that stand for the connection options of this run, without Ansible's defaults."""
    options = ansible_internals.command_line_options()
    given = {name: options.get(option) for option, name in _OPTIONS.items()}
    return {name: value for name, value in given.items() if value and value not in ("ssh", "sudo")}


def _is_lasting_setting(name: str, extra: Collection[str]) -> bool:
    """Return whether the variable is one of our settings, and meant for more than this run."""
    if name not in OPTIONS or name == f"{PREFIX}discover_dir":
        return False
    return name in _LASTING or name not in extra


def _is_secret(name: str, value: Any, raw: Mapping[str, Any]) -> bool:
    """Return whether a variable is named like a secret, has one written in it, or reads one from a vault."""
    may_be_secret_text = OPTIONS.get(name, {"type": "str"})["type"] == "str" and not _NAMES_A_FILE.fullmatch(name)
    has_one_written_in = secrets_of(name, value) or redact.deep(value) != value or "sshpass" in json.dumps(value)
    from_a_vault = vaulted.reads_a_secret(raw.get(name), raw, frozenset([name]))
    return bool((may_be_secret_text and redact.is_secret(name)) or has_one_written_in or from_a_vault)
