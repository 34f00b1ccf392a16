#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: plan_info
short_description: Find what a rollout would do to a node
description:
  - Finds the install that serves, computes its files, and looks at the running server. It writes nothing.
  - It fails for a node that a rollout must refuse.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
options:
  job:
    description: What the plan is for, where that is neither a rollout nor a rollback. Our playbooks set it.
    type: str
attributes:
  diff_mode:
    description: Shows each file that changes as a unified diff.
    support: full
"""

EXAMPLES = r"""
- name: Plan this node
  bi100.fleet.plan_info:
  register: planned
"""

RETURN = r"""
plan:
  description: Whether the node is C(pending) and needs a C(restart), the C(reasons), and what changes.
  returned: success
  type: dict
generation:
  description: The generation on disk now.
  returned: success
  type: str
serving:
  description: Whether a server answers C(/health).
  returned: success
  type: bool
"""

from dataclasses import replace

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.store import fingerprint
from ..module_utils._steps import maintenance
from ..module_utils._steps.entry import READS_ONLY, Result, run
from ..module_utils._steps.look import past
from ..module_utils._steps.node import Node
from ..module_utils._steps.plan import survey


def step(node: Node, module: AnsibleModule) -> Result:
    if aside := maintenance.survey(node):
        return {"changed": module.check_mode and aside["plan"]["pending"], **aside, "past": past(node).dump()}
    node = replace(node, planning=True)
    result = survey(node)
    diff = {"diff": {"prepared": node.plan.diff()}} if module._diff and module.check_mode else {}
    result.update(
        past=past(node).dump(),
        wanted=fingerprint([node.plan.generation, node.launch.identity(), *node.launch.files.values()]),
    )
    return {"changed": module.check_mode and result["plan"]["pending"], **result, **diff}


if __name__ == "__main__":
    run(Node, step, READS_ONLY)
