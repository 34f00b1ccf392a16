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
from ..module_utils._steps import comparing, fleet_notes, maintenance, plan
from ..module_utils._steps.entry import READS_ONLY, Result, run
from ..module_utils._steps.node import Node
from ..module_utils._steps.progress import Progress
from ..module_utils._steps.status import past


def full_plan(node: Node, shows_diff: bool) -> Result:
    """Examine the node's files and its server, and return what must change."""
    result = plan.survey(node)
    if node.traits.compares:
        result = comparing.survey(node, result)
    result["wanted"] = fingerprint([node.plan.generation, node.launch.identity(), *node.launch.files.values()])
    if shows_diff:
        result["diff"] = {"prepared": node.plan.diff(node.secret_files())}
    return result


def step(node: Node, module: AnsibleModule) -> Result:
    """Return the node's plan, with its lock, its past and the notes that it keeps for the fleet."""
    plan.check_not_renamed(node)
    progress = Progress(node)
    if maintenance.needs_full_plan(node.traits, progress.record()):
        result = full_plan(replace(node, planning=True), module._diff and module.check_mode)
    else:
        result = maintenance.survey(node)
    return {
        **result,
        "changed": module.check_mode and result["plan"]["pending"],
        "past": past(node).dump(),
        "lock": progress.lock_owner(),
        "maintenance": progress.record().maintenance,
        "taken_out": progress.taken_out(),
        "hung": [*result.get("hung", ()), *fleet_notes.hangs(node)],
        "fleet_contests": fleet_notes.contests(node),
        "usual_weights": fleet_notes.weights(node),
    }


if __name__ == "__main__":
    run(Node, step, READS_ONLY)
