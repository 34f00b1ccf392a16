#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: balancer
short_description: Drain a server in its load balancer, or put it back
description:
  - Talks to C(bi100_haproxy_socket), or edits nginx's C(server) lines. Delegate it to the balancer's host.
  - It moves every entry that has the server's address, and refuses a balancer that a drain would lose requests on.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
options:
  state:
    description:
      - C(read) changes nothing. C(drained) waits for the server's sessions to end, then sets HAProxy's state C(maint).
      - C(held) drains the server again, and warns, if the balancer has put it back.
      - C(restored) waits for the balancer's own check where the server should be up, and sets the states in O(to).
    type: str
    choices: [read, drained, held, restored]
    default: read
  to:
    description: For each backend or upstream, C(ready), C(drain) or C(maint). By default C(ready) in all.
    type: dict
  instance:
    description:
      - Which of the node's balancers, from 0, in the order of the lookup C(bi100.fleet.balancer_host).
      - It is needed where the node has several. With it, O(to) may have been stored for other balancers than these.
    type: int
"""

EXAMPLES = r"""
- name: Drain this host
  bi100.fleet.balancer:
    state: drained
  delegate_to: lb1

- name: Drain it in each of its balancers
  bi100.fleet.balancer:
    state: drained
    instance: "{{ number }}"
  delegate_to: "{{ item }}"
  loop: "{{ query('bi100.fleet.balancer_host') }}"
  loop_control:
    index_var: number
"""

RETURN = r"""
balancer:
  description:
    - Its C(server) name, its C(states) by backend, whether it is C(up), and whether it is C(parked).
    - With several balancers it covers all that were read so far, and each backend's name follows that of its balancer.
  returned: success
  type: dict
sees_all:
  description: Whether the balancer knows of every request that it has open. If not, use M(bi100.fleet.idle) as well.
  returned: success
  type: bool
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._steps import balancing
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.request import Request


def step(request: Request, module: AnsibleModule) -> Result:
    """Read the servers' status, or move one server to the `state` that the task names."""
    state = module.params["state"]
    if state == "read":
        return balancing.read_all(request)
    recalls = module.params["instance"] is not None
    return balancing.move(request, state, module.params["to"], recalls, module.check_mode)


if __name__ == "__main__":
    run(
        Request,
        step,
        state={"type": "str", "choices": ["read", "drained", "held", "restored"], "default": "read"},
        instance={"type": "int"},
        to={"type": "dict"},
    )
