#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: _cycle
short_description: Private. Make one call of a node's cycle
description:
  - The roles of this collection call it, and it may change in any release.
  - Its action chooses the steps of the call. The node records each, so that a run that was cut off can be resumed.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
options:
  steps:
    description: The steps to make, in order.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Take the rollout lock
  bi100.fleet._cycle:
    call: lock
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.vocabulary import Step
from ..module_utils._steps import cycle
from ..module_utils._steps.entry import READS_ONLY, Result, run
from ..module_utils._steps.node import Node


def call(node: Node, module: AnsibleModule) -> Result:
    steps = [Step(name) for name in module.params["steps"]]
    return {"step_results": cycle.perform(node, steps, module.check_mode)}


if __name__ == "__main__":
    # READS_ONLY, because each step stores the engine's answers itself.
    run(Node, call, READS_ONLY, steps={"type": "list", "elements": "str", "required": True})
