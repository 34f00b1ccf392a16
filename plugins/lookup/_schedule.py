from __future__ import annotations

DOCUMENTATION = r"""
name: _schedule
short_description: Private. The hosts and batches of a rollout's plays
description: Gives a play's C(hosts) and C(serial), which Ansible works out before any of its tasks.
author: The bi100.fleet maintainers
options:
  _terms:
    description:
      - C(hosts) is the nodes that need a change, in the order of their waves, and C(serial) the sizes of those waves.
      - C(whole_fleet) is a C(serial) of one batch. It fails where the play has no host, which Ansible would let pass.
      - C(chooses_rollout) is whether the play's job must first find out which rollout it undoes.
    required: true
"""

EXAMPLES = r"""
- name: Roll
  hosts: "{{ query('bi100.fleet._schedule', 'hosts') }}"
  serial: "{{ query('bi100.fleet._schedule', 'serial') }}"
"""

RETURN = r"""
_list:
  description: Host names, or batch sizes.
  type: list
"""

import io
import re
import sys
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..module_utils._base.jobs import TRAITS
from ..module_utils._base.vocabulary import Job
from ..plugin_utils._inputs.ansible_internals import command_line_options
from ..plugin_utils._rollout.ledger import Ledger

NOBODY = "inference:!inference"


def _pattern(host: str) -> str:
    """Return the host pattern that matches just this host.

    Ansible splits a pattern at spaces, commas and colons, so such a name goes as a regular expression.
    """
    if re.fullmatch(r"[\w.-]+", host):
        return host
    return "~" + "".join(f"\\U{ord(letter):08x}" for letter in host) + r"\Z"


def _show_lines_at_once() -> None:
    """Have each line of output written at once.

    Ansible doesn't flush, so progress would reach `tee` in lumps. A play's `serial` runs in its main process.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Any = None, **_: Any) -> list[Any]:
        """Return the value that the one term names, for a play's `hosts`, `serial` or conditions."""
        if terms == ["whole_fleet"]:
            if not variables["ansible_play_hosts_all"] and not command_line_options().get("syntax"):
                raise AnsibleError("No host of the group `inference` matches. Check the inventory (-i) and --limit.")
            _show_lines_at_once()
            return ["100%"]
        if terms == ["chooses_rollout"]:
            return [TRAITS[Job(variables.get("__bi100_job", Job.ROLLOUT))].chooses_rollout]
        schedule = Ledger().schedule()
        waves = schedule.waves if schedule.go else ()
        if terms == ["hosts"]:
            return [_pattern(name) for wave in waves for name in wave] or [NOBODY]
        if terms == ["serial"]:
            return [len(wave) for wave in waves] or [1]
        raise AnsibleError(f"Unknown term {terms}. The choices are: hosts, serial, whole_fleet, chooses_rollout.")
