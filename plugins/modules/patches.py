#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: patches
short_description: Bring the engine's files to a set of patches
description:
  - Computes each file from its saved original and the selected patches, and writes them all or none.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
options:
  family:
    description: Replace only this role's patches in the node's set. By default the whole set is replaced.
    type: str
attributes:
  diff_mode:
    description: Shows each file that changes as a unified diff.
    support: full
"""

EXAMPLES = r"""
- name: Apply two patches
  bi100.fleet.patches:
    settings:
      patches: [prefill_dispatch, prefix_cache_fix]
"""

RETURN = r"""
generation:
  description: The hash of the patched files, or C(0) where there are none.
  returned: success
  type: str
patches:
  description: Each patch with its C(state) and C(reason).
  returned: success
  type: dict
installs:
  description: Each package with its C(path), its C(version), and the version that it C(was).
  returned: success
  type: dict
files:
  description: The files that changed.
  returned: success
  type: list
"""


from ansible.module_utils.basic import AnsibleModule

from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.target import Target, TargetSettings


def step(node: Target, module: AnsibleModule) -> Result:
    force = node.settings.read(TargetSettings).force
    if module.check_mode:
        plan = node.patcher.plan(node.selection(), force)
    else:
        plan, _ = node.patcher.apply(node.selection(), force)
    diff = {"diff": {"prepared": plan.diff()}} if module._diff else {}
    return {
        "changed": bool(plan.changed_paths()) or plan.interrupted,
        **plan.summary(),
        **diff,
        "notes": [*node.place.notes(), *plan.notes()],
    }


if __name__ == "__main__":
    run(Target, step, family={"type": "str"})
