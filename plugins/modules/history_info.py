#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: history_info
short_description: List the releases that a node can return to
description:
  - It writes nothing, and sends the server no request.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
"""

EXAMPLES = r"""
- name: List the releases that a node can return to
  bi100.fleet.history_info:
  register: kept
"""

RETURN = r"""
releases:
  description:
    - Newest first, each with the C(name) that C(bi100_rollback_to) takes, its C(time), C(generation), C(patches) and
      C(image), whether it is C(serving), and the C(changes) of patches and C(settings) since the one before.
  returned: success
  type: list
"""

from ..module_utils._steps.entry import READS_ONLY, run
from ..module_utils._steps.history import history
from ..module_utils._steps.node import Node

if __name__ == "__main__":
    run(Node, lambda node, _: history(node), READS_ONLY)
