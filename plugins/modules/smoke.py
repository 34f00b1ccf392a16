#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: smoke
short_description: Serve real requests, and find which prefill path ran
description:
  - Sends prompts that read the paged cache, checks the answers, and reads the evidence of every rank.
  - It sends an unpatched server nothing that could kill it, and sends nothing at all in check mode.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
options:
  gate:
    description: Also compare with the last good record, and offer the result as the next one, as a rollout does.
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
prefill:
  description: The C(path), C(kernel) and C(reason), and the same with call counts for all C(ranks).
  returned: success
  type: dict
smoke:
  description: The C(first_token_s) of a fresh prompt, the C(answer) to a fixed one, and the C(timers).
  returned: success
  type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._steps import smoke
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.node import Node
from ..module_utils._steps.progress import Progress, working


def step(node: Node, module: AnsibleModule) -> Result:
    if module.check_mode:
        return {"skipped": True, "msg": "Check mode sends no requests."}
    if not module.params["gate"]:
        return smoke.verify(node.as_it_runs(), compare=False)
    with working(node, "smoke"):
        result = smoke.verify(node, compare=True)
        Progress(node).note("smoke", passed={**result["smoke"], "prefill": result["prefill"]})
        return result


if __name__ == "__main__":
    run(step, gate={"type": "bool", "default": False})
