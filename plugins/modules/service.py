#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: service
short_description: Start or stop the inference server
description:
  - Starts the server and waits for C(/health), or ends it with every worker.
  - A server that runs the committed generation with the wanted settings is left alone.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
options:
  state:
    description: C(started) restarts a server that runs other files or settings. C(restarted) always does.
    type: str
    choices: [started, stopped, restarted]
    default: started
"""

EXAMPLES = r"""
- name: Stop the server
  bi100.fleet.service:
    state: stopped
"""

RETURN = r"""
seconds:
  description: How long it took on the node.
  returned: always
  type: float
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._steps import cycle
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.node import Node


def step(node: Node, module: AnsibleModule) -> Result:
    """Stop, start or restart the server, as `state` says."""
    state = module.params["state"]
    if state == "stopped":
        return cycle.stop(node, module.check_mode)
    if not node.call.locked:  # the role is used alone, so no plan has made this check
        node.place.check_may_replace(node.launch)
    stopped = state == "restarted" and cycle.stop(node, module.check_mode)["changed"]
    result = cycle.start(node, module.check_mode)
    return {**result, "changed": result["changed"] or stopped}


if __name__ == "__main__":
    run(Node, step, state={"type": "str", "choices": ["started", "stopped", "restarted"], "default": "started"})
