#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: balancer
short_description: Drain a server in its load balancer, or put it back
description:
  - Talks to C(bi100_haproxy_socket), or edits nginx's C(server) lines. Delegate it to the balancer's host.
  - It moves every entry that has the server's address, and refuses a balancer that a drain would lose requests on.
  - C(bi100.fleet.haproxy) is another name for this module.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
options:
  state:
    description:
      - C(read) changes nothing. C(drained) waits for the server's sessions to end, then sets maintenance.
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

from dataclasses import asdict, dataclass, replace
from typing import Any, Mapping, Sequence

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._balancers import states
from ..module_utils._balancers.base import READY, Companion, DrainSettings, States
from ..module_utils._balancers.kinds import KINDS
from ..module_utils._base.errors import Refusal
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.target import Target


@dataclass(frozen=True)
class Asked:
    kind: str
    prefix: str
    should_be_up: bool
    should_be_out: bool
    may_refuse: bool
    companions: Sequence[Mapping[str, Any]] = ()
    before: States | None = None  # its states until another node of the wave took it along


def step(node: Target, module: AnsibleModule) -> Result:
    asked, drain, state = node.settings.read(Asked), node.settings.read(DrainSettings), module.params["state"]
    balancer = next(kind for kind in KINDS if kind.name == asked.kind)(node.settings)
    standing, to = balancer.read(), module.params["to"]
    obstacles = balancer.obstacles()
    if obstacles and asked.may_refuse:
        raise Refusal(obstacles[0])
    now = wanted = standing.states
    before, companions = asked.before or now, [Companion(**each) for each in asked.companions]
    if state == "restored" and to and module.params["instance"] is not None:
        to = states.recalled_in(asked.prefix, to, now)
    if state != "read":
        wanted = (state == "restored" and to) or balancer.wanted(drained=state != "restored")
    slipped = asked.should_be_out and READY in before.values() and not module.check_mode
    if not module.check_mode and state != "read" and (state != "held" or wanted != now):
        if state == "restored":
            balancer.restore(wanted, asked.should_be_up, companions)
        else:
            balancer.drain(drain.drain_timeout, drain.drain_policy == "cut", companions)
        standing = balancer.read()
    return {
        "changed": not wanted.items() <= before.items(),
        "balancer": asdict(replace(standing, states=states.prefixed(asked.prefix, standing.states))),
        "sees_all": balancer.sees_all(),
        "remarks": [*obstacles, *balancer.notes()],
        "carried": balancer.carried,
        "serving_servers": balancer.serving() if state == "read" else {},
        "requests": balancer.requests(),
        "slipped": slipped or balancer.slipped,
    }


if __name__ == "__main__":
    run(
        Target,
        step,
        state={"type": "str", "choices": ["read", "drained", "held", "restored"], "default": "read"},
        instance={"type": "int"},
        to={"type": "dict"},
    )
