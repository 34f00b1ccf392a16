#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: soak
short_description: Judge the canary on live traffic, and set its share of it
description:
  - Talks to C(bi100_haproxy_socket), and reads C(/metrics) at the addresses that HAProxy has for the servers.
  - Delegate it to the host that has the socket. The role C(rollout) calls it.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
options:
  state:
    description:
      - C(lowered) gives the canary the first of C(bi100_canary_weights), before it returns to the balancer.
      - C(watched) goes through those weights for C(bi100_soak) seconds, and fails once the canary is clearly worse.
      - C(restored) gives all servers the weights that they had, also after a run that was killed.
    type: str
    choices: [lowered, watched, restored]
    required: true
  instance:
    description:
      - Which of the node's balancers, as for M(bi100.fleet.balancer).
      - Each HAProxy has its weights set, and the one that has had most requests during the run watches.
    type: int
"""

EXAMPLES = r"""
- name: Judge the canary
  bi100.fleet.soak:
    state: watched
  delegate_to: lb1
"""

RETURN = r"""
gate:
  description: The node's checks so far, with those of the soak.
  returned: when O(state=watched)
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._balancers.haproxy import HAProxy
from ..module_utils._base.errors import Failure
from ..module_utils._gate import judging
from ..module_utils._gate.soak import SoakSettings
from ..module_utils._steps import soak
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.target import Target


def step(node: Target, module: AnsibleModule) -> Result:
    proxy, asked, state = HAProxy(node.settings), node.settings.read(soak.Soak), module.params["state"]
    if module.check_mode:
        return {"skipped": True, "msg": "Check mode watches no traffic."}
    if state == "lowered" and not asked.usual_weights:  # the action saves them before any is changed
        return {"weights": soak.weights(proxy)}
    if state != "watched":
        return {"changed": soak.weigh(proxy, asked, asked.percents[0] if state == "lowered" else 100)}
    findings = soak.watch(proxy, asked, node.settings.read(SoakSettings))
    result = {"gate": [finding.dump() for finding in findings]}
    if verdict := judging.verdict(findings):
        raise Failure(verdict, **result)
    return result


if __name__ == "__main__":
    states = ["lowered", "watched", "restored"]
    run(Target, step, state={"type": "str", "choices": states, "required": True}, instance={"type": "int"})
