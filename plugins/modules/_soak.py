#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: _soak
short_description: Private. Judge the canary on live traffic, and set its share of it
description:
  - The roles of this collection call it, and it may change in any release.
  - Talks to C(bi100_haproxy_socket), and reads C(/metrics) at the addresses that HAProxy has for the servers.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
options:
  state:
    description:
      - C(read) gives the usual weights, which the node stores before any is changed.
      - C(lowered) gives the canary the first of C(bi100_canary_weights), before it returns to the balancer.
      - C(watched) is one stage of the soak, and fails once the canary is clearly worse.
      - C(restored) gives all servers the weights that they had.
    type: str
    choices: [read, lowered, watched, restored]
    required: true
"""

EXAMPLES = r"""
- name: Judge the canary
  bi100.fleet._soak:
    state: watched
  delegate_to: lb1
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._balancers.haproxy import HAProxy
from ..module_utils._base.errors import Failure
from ..module_utils._gate import judging
from ..module_utils._gate.soak import SoakSettings
from ..module_utils._steps import soak
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.request import Request


def step(request: Request, module: AnsibleModule) -> Result:
    """Read, lower or restore the servers' weights, or watch their traffic and judge it, as `state` says."""
    proxy = HAProxy(request.settings)
    stage = request.settings.read(soak.Soak)
    state = module.params["state"]
    if module.check_mode:
        return {"skipped": True, "msg": "Check mode watches no traffic."}
    if state == "read":
        return {"weights": soak.weights(proxy)}
    if state == "lowered":
        return {"changed": soak.lower(proxy, stage)}
    if state == "restored":
        return {"changed": soak.restore(proxy, stage)}
    findings, traffic = soak.watch(proxy, stage, request.settings.read(SoakSettings))
    result = {"gate": [finding.dump() for finding in findings], "traffic": traffic}
    if verdict := judging.verdict(findings):
        raise Failure(verdict, **result)
    return result


if __name__ == "__main__":
    run(Request, step, state={"type": "str", "choices": ["read", "lowered", "watched", "restored"], "required": True})
