#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: progress
short_description: Keep a rollout's record on the node
description:
  - The roles C(rollout) and C(balancer) call this, so that a run that was cut off can be resumed from the node's state.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
options:
  step:
    description:
      - C(lock) takes the rollout lock and saves what there is to go back to. C(unlock) gives it up.
      - C(drain) remembers the node's place in the balancer, C(return) recalls it, and C(returned) forgets it.
      - C(done) keeps what passed smoke as the last good release. C(aside) notes that the node is in maintenance.
    type: str
    choices: [lock, unlock, drain, return, returned, done, aside]
    required: true
"""

EXAMPLES = r"""
- name: Take the rollout lock
  bi100.fleet.progress:
    step: lock
"""

RETURN = r"""
balancer_before:
  description: The state in each HAProxy backend before the drain.
  returned: success
  type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._steps import idle
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.node import Node
from ..module_utils._steps.progress import Draining, Leaving, Locking, Progress, working


def step(node: Node, module: AnsibleModule) -> Result:
    name, progress = module.params["step"], Progress(node)
    if module.check_mode:
        return {"balancer_before": progress.balancer()}
    if name == "lock":
        Progress(node.as_it_runs()).lock(node.settings.read(Locking))
    elif name == "unlock":
        progress.unlock()
    else:
        with working(node, name):
            if name == "returned":
                progress.returned()
            if name == "aside":
                marker = node.settings.read(Leaving).marker
                progress.set_aside(marker)
                return {"changed": True, "maintenance": marker, "serving": False, "left_out": False}
            if name == "done":
                progress.finish()
            if name == "drain":
                before = progress.draining(node.settings.read(Draining).balancer_now)
                idle.announce(node)
                return {"balancer_before": before, "maintenance": progress.record().maintenance}
            return {"balancer_before": progress.balancer()}
    return {}


if __name__ == "__main__":
    steps = ["lock", "unlock", "drain", "return", "returned", "done", "aside"]
    run(Node, step, step={"type": "str", "choices": steps, "required": True})
