#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: uninstall
short_description: Remove the collection's state, units and containers from a node
description:
  - The last step of C(uninstall.yml). It does nothing unless that run has brought the node back to how it was found.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
"""

EXAMPLES = r"""
- name: Remove our state and units
  bi100.fleet.uninstall:
    target: rollback
"""

RETURN = r"""
removed:
  description: The files and folders that were removed.
  returned: success
  type: list
"""

from ..module_utils._steps.entry import READS_ONLY, run
from ..module_utils._steps.node import Node
from ..module_utils._steps.uninstall import uninstall

if __name__ == "__main__":
    run(Node, lambda node, module: uninstall(node, module.check_mode), READS_ONLY)  # so that nothing is stored anew
