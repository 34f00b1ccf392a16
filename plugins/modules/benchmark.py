#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: benchmark
short_description: Time the attention kernels on a stopped node's own card
description:
  - Measures every allowed kernel, and your own, at the shapes of the node's server, in a child process.
  - Writes a table, JSON and a plot to C(bi100_report_dir). It leaves the choice of kernel alone, unless one hangs or
    crashes.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
"""

EXAMPLES = r"""
- name: Time the kernels
  bi100.fleet.benchmark:
"""

RETURN = r"""
benchmark:
  description: The card's C(setup), the C(measurements), the C(verdicts), and the kernels that those C(choose).
  returned: success
  type: dict
paths:
  description: The files that were written on the controller.
  returned: success
  type: list
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._steps import probe
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.node import Node
from ..module_utils._steps.progress import working


def step(node: Node, module: AnsibleModule) -> Result:
    if module.check_mode:
        return {"skipped": True, "msg": "Check mode launches no kernel."}
    with working(node, "benchmark"):
        return {"benchmark": probe.benchmark(node), "hung": node.runtime.hung()}


if __name__ == "__main__":
    run(Node, step)
