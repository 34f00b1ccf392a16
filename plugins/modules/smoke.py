#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: smoke
short_description: Serve real requests, judge the answers, and find which kernels ran
description:
  - Sends prompts that read the paged cache, checks the answers, and reads the evidence of every rank.
  - It sends an unpatched server nothing that could kill it, and sends nothing at all in check mode.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
options:
  gate:
    description:
      - Run the whole gate, as a rollout does on a drained node, and offer the result as the next baseline.
      - Without it, the node gets four short requests, which it can take beside its traffic.
    type: bool
    default: false
  old_server:
    description:
      - Ask the server that is about to be stopped, unless its release has a baseline already. This never fails.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Demand Triton
  bi100.fleet.smoke:
    settings:
      expect_path: triton
"""

RETURN = r"""
gate:
  description:
    - Each check's C(name), its C(outcome) (C(passed), C(failed) or C(not_judged)), and the C(reason).
    - One that wasn't judged has a C(gap), which is C(unusual), C(usual) or C(not_configured).
  returned: when the server was asked
  type: list
  elements: dict
prefill:
  description: The C(path), C(kernel) and C(reason), and the same with call counts for all C(ranks).
  returned: success
  type: dict
decode:
  description: The same for decodes past C(bi100_decode_limit).
  returned: when the server was asked
  type: dict
smoke:
  description: The C(first_token_s) of a fresh prompt, the C(answer) to a fixed one, and the C(timers).
  returned: success
  type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._steps import cycle
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.node import Node


def step(node: Node, module: AnsibleModule) -> Result:
    """Query the old server, run the gate, or run the smoke test, as the task's arguments say."""
    if module.params["old_server"]:
        return cycle.ask_old_server(node, module.check_mode)
    if module.params["gate"]:
        return cycle.gate(node, module.check_mode)
    return cycle.light_smoke(node, module.check_mode)


if __name__ == "__main__":
    run(Node, step, gate={"type": "bool", "default": False}, old_server={"type": "bool", "default": False})
