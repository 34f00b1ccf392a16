#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: balancer
short_description: Drain a server in its load balancer, or put it back
description:
  - Talks to C(bi100_haproxy_socket). Delegate it to the host that has the socket.
  - C(bi100.fleet.haproxy) is another name for this module.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
options:
  state:
    description:
      - C(read) changes nothing. C(drained) waits for the server's sessions to end, then sets maintenance.
      - C(restored) waits for HAProxy's own check where the server should be up, and sets the states in O(to).
    type: str
    choices: [read, drained, restored]
    default: read
  to:
    description: For each backend, C(ready), C(drain) or C(maint). By default the server becomes ready in all.
    type: dict
"""

EXAMPLES = r"""
- name: Drain this host
  bi100.fleet.balancer:
    state: drained
  delegate_to: lb1
"""

RETURN = r"""
balancer:
  description: Its C(server) name, its C(states) by backend, whether it is C(up), and whether it is C(parked).
  returned: success
  type: dict
"""

from dataclasses import asdict, dataclass

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._balancers.base import DrainSettings
from ..module_utils._balancers.kinds import KINDS
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.target import Target


@dataclass(frozen=True)
class Asked:
    kind: str
    should_be_up: bool


def step(node: Target, module: AnsibleModule) -> Result:
    asked, drain, state = node.settings.read(Asked), node.settings.read(DrainSettings), module.params["state"]
    balancer = next(kind for kind in KINDS if kind.name == asked.kind)(node.settings)
    now = wanted = balancer.read().states
    if state != "read":
        wanted = (state == "restored" and module.params["to"]) or balancer.wanted(drained=state == "drained")
    if state == "drained" and not module.check_mode:
        balancer.drain(drain.drain_timeout, cut=drain.drain_policy == "cut")
    if state == "restored" and not module.check_mode:
        balancer.restore(wanted, asked.should_be_up)
    found = {"balancer": asdict(balancer.read()), "serving_servers": balancer.serving(), "remarks": balancer.notes()}
    return {"changed": wanted != now, **found}


if __name__ == "__main__":
    run(
        Target,
        step,
        state={"type": "str", "choices": ["read", "drained", "restored"], "default": "read"},
        to={"type": "dict"},
    )
