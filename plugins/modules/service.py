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

from ..module_utils._steps import probe, service
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.node import Node
from ..module_utils._steps.progress import working


def step(node: Node, module: AnsibleModule) -> Result:
    state = module.params["state"]
    with working(node, "stop" if state == "stopped" else "start", module.check_mode):
        stopped = state != "started" and service.stop(node, module.check_mode)
        if state == "stopped":
            return {"changed": stopped}
        if node.release and not module.check_mode:
            probe.restore(node, node.release)
        return {"changed": service.start(node, module.check_mode) or stopped, "remarks": node.not_restored()}


if __name__ == "__main__":
    run(Node, step, state={"type": "str", "choices": ["started", "stopped", "restarted"], "default": "started"})
