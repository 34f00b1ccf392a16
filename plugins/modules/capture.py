#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: capture
short_description: Turn one node's hand edits into a patch
description:
  - Writes a patch folder into the last of C(bi100_patch_dirs) on the controller, and adds it to the node's set.
  - Edits to managed files become a diff. Files that differ from the package's RECORD, or aren't in it, are taken whole.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
"""

EXAMPLES = r"""
- name: Keep the fix that was made on this node
  bi100.fleet.capture:
    settings:
      capture_name: scheduler_fix
"""

RETURN = r"""
captured:
  description: The files that were changed by hand.
  returned: success
  type: list
path:
  description: The patch's folder on the controller.
  returned: changed
  type: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._patching import capture
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.node import Node


def step(node: Node, module: AnsibleModule) -> Result:
    settings = node.settings
    if "selection" in settings:  # the second call, with the patch that the action has made of the first
        return node.patcher.apply(node.selection())[0].summary()
    package, distribution = settings["capture_package"], settings["distribution"]
    return {"found": capture.hand_edits(node.patcher, package, distribution, settings["capture_ignore"])}


if __name__ == "__main__":
    run(step)
