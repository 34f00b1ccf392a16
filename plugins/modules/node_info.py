#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: node_info
short_description: See whether a node serves, and which rollout changed it last
description:
  - It writes nothing, and needs none of the inventory's patches.
  - With O(target=last_good), it fails unless the node's files, process and command are those of that release.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
options:
  host:
    description: Look at this inventory host, with its own settings. Delegate the task to it.
    type: str
"""

EXAMPLES = r"""
- name: See whether the node serves
  bi100.fleet.node_info:
  register: seen
"""

RETURN = r"""
serving:
  description: Whether a server answers C(/health).
  returned: success
  type: bool
past:
  description: The rollout that last C(finished) here, and a later C(attempt), each with its id and time.
  returned: when the target is the inventory
  type: dict
"""

from ..module_utils._steps.entry import run
from ..module_utils._steps.node import Node
from ..module_utils._steps.status import status

if __name__ == "__main__":
    run(Node, lambda node, _: status(node), host={"type": "str"})
