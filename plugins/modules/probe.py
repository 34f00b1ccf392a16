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

from ..module_utils._steps.cycle import try_kernels
from ..module_utils._steps.entry import run
from ..module_utils._steps.node import Node

if __name__ == "__main__":
    run(Node, lambda node, module: try_kernels(node, module.check_mode))
