#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: capture
short_description: Turn one node's hand edits, or what a script changes, into patches
description:
  - Writes a patch folder into the last of C(bi100_patch_dirs) on the controller, and adds it to the node's set.
  - Edits to managed files become a diff. Files that differ from the package's RECORD, or aren't in it, are taken whole.
  - With C(bi100_capture_script), it runs that script on a throwaway copy of the node instead, and writes a patch for
    each package that changed, in the place of the script's earlier ones. The node stays as it is.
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
  description: The files that were changed by hand. For a script, each patch and wheel with what became of it.
  returned: success
  type: list
others:
  description: The files that were edited in other packages, by package. They aren't captured.
  returned: without a script
  type: dict
outside:
  description: The files that the script wrote or removed, and that no patch holds.
  returned: with a script
  type: list
path:
  description: The patch's folder on the controller. For a script, the folder of its patches.
  returned: changed
  type: str
"""

from dataclasses import dataclass
from typing import Sequence

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._patching import capture
from ..module_utils._steps import script_capture
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.target import Target


@dataclass(frozen=True)
class Capturing:
    """The settings of a capture."""

    capture_package: str
    capture_script: str | None
    capture_ignore: Sequence[str]
    distribution: str = ""  # empty in the second call, which applies the patch made from the first call's result


def step(node: Target, module: AnsibleModule) -> Result:
    """Run the site's script on a throwaway copy, read the node's hand edits, or apply what was captured."""
    asked = node.settings.read(Capturing)
    if asked.capture_script:
        return script_capture.capture(node)
    if not asked.distribution:
        return node.patcher.apply(node.selection())[0].summary()
    return {"found": capture.hand_edits(node.patcher, asked.capture_package, asked.distribution, asked.capture_ignore)}


if __name__ == "__main__":
    run(Target, step)
