#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: idle
short_description: Wait for the server's requests to end
description:
  - Waits until the running and waiting requests in the server's C(/metrics) are zero, up to C(bi100_drain_timeout).
  - Where there are no such gauges it returns at once, and the drain rests on the balancer's count.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
options:
  spent:
    description: Seconds of the deadline that the balancer's drain has used.
    type: float
    default: 0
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

import time

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._balancers.base import DrainSettings, still_open
from ..module_utils._base.errors import Failure
from ..module_utils._serving.client import Client
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.node import Node


def step(node: Node, module: AnsibleModule) -> Result:
    service, drain = node.place.service(node.declared), node.settings.read(DrainSettings)
    timeout = drain.drain_timeout
    if module.check_mode or not service.listener():
        return {"open_requests": None}
    client = Client(service.address, service.last_launch().port)
    deadline = time.monotonic() + timeout - module.params["spent"]
    while (count := client.open_requests()) and time.monotonic() < deadline:
        time.sleep(0.25)
    if count and drain.drain_policy == "halt":
        raise Failure(still_open(count, timeout))
    return {"open_requests": count}


if __name__ == "__main__":
    run(step, spent={"type": "float", "default": 0})
