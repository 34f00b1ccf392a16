#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: idle
short_description: Wait for the server's requests to end
description:
  - Waits until the running and waiting requests in the server's C(/metrics) are zero, up to C(bi100_drain_timeout).
  - First asks a server that knows how to end each connection after its answer.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
options:
  spent:
    description: Seconds of the deadline that the balancer's drain has used.
    type: float
    default: 0
  connections:
    description:
      - Also wait until each of the server's connections has closed, or has shown that it is a monitor's.
      - The gauges miss a request until the engine's step ends, and some servers have none.
    type: bool
    default: true
  drained:
    description:
      - Whether something keeps new requests from the server.
      - If not, a connection that its client keeps is waited for only until its next answer.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Wait for the requests to end
  bi100.fleet.idle:
"""

RETURN = r"""
open_requests:
  description: How many were left, or null without gauges.
  returned: success
  type: int
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._steps import idle
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.node import Node


def step(node: Node, module: AnsibleModule) -> Result:
    if module.check_mode:
        return {"open_requests": None}
    params = module.params
    return {"open_requests": idle.wait(node, params["spent"], params["connections"], params["drained"])}


if __name__ == "__main__":
    switch = {"type": "bool", "default": True}
    run(Node, step, spent={"type": "float", "default": 0}, connections=switch, drained=switch)
