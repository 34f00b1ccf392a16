#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: _measure
short_description: Private. Time a drained server on a workload
description:
  - The roles of this collection call it, and it may change in any release.
  - Its action sends the requests, and makes of the samples a comparison, or a check of the canary's gate.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
"""

EXAMPLES = r"""
- name: Measure it
  bi100.fleet._measure:
    call: turn
"""

import contextlib
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._steps import measuring
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.node import Node
from ..module_utils._steps.progress import working


def remove_own_file(module: AnsibleModule) -> None:
    """Remove the file in which Ansible uploaded this module, if it did so instead of pipelining it.

    The file holds the user's workload, and a killed run would leave it on the node.
    """
    for path in Path(module.tmpdir).glob("AnsiballZ_*"):
        with contextlib.suppress(OSError):  # it may be another user's
            path.unlink()


def step(node: Node, module: AnsibleModule) -> Result:
    if module.check_mode:
        return {"skipped": True, "msg": "Check mode sends no requests."}
    remove_own_file(module)
    with working(node, "measure"):
        return {"turn": measuring.measure(node, node.settings.read(measuring.Work))}


if __name__ == "__main__":
    run(Node, step)
