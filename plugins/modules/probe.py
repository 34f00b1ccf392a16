#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: probe
short_description: Check the cards and try the kernels
description:
  - Runs a matrix product on each card, then each applied patch's check, in child processes with deadlines.
  - It does nothing where the last probe still holds, and refuses a node that is serving.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
"""

EXAMPLES = r"""
- name: Probe a stopped node
  bi100.fleet.probe:
"""

RETURN = r"""
checks:
  description: For each patch, whether it C(passed), its C(path) and C(reason), and the verdicts on its C(kernels).
  returned: success
  type: dict
hung:
  description: The card models and kernel families that have hung on this node.
  returned: success
  type: list
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._probing.records import ProbeRecord
from ..module_utils._steps import probe
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.node import Node
from ..module_utils._steps.progress import working


def step(node: Node, module: AnsibleModule) -> Result:
    with working(node, "probe", module.check_mode):
        needed = node.needs_probe()
        record = probe.probe(node) if needed and not module.check_mode else ProbeRecord.read(node.store)
        return {"changed": needed, "checks": record.checks, "contests": record.contests(), "hung": node.runtime.hung()}


if __name__ == "__main__":
    run(Node, step)
