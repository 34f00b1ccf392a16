#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: bake
short_description: Turn a base image into a patched one
description:
  - Adds the selected patches and the program C(bi100) to C(bi100_bake_base) as one layer, and names the result
    C(bi100_bake_tag).
  - Writes a build context that does the same to C(bi100_bake_context), on the controller.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
attributes:
  diff_mode:
    description: Shows each file that differs from the base as a unified diff.
    support: full
"""

EXAMPLES = r"""
- name: Bake the default patches into the vendor's image
  bi100.fleet.bake:
    settings:
      bake_base: corex:3.2.3
      bake_tag: corex:3.2.3-patched
"""

RETURN = r"""
image:
  description: The image's C(tag), C(id), C(user) and C(labels), and the C(layer_bytes) that were added.
  returned: with bi100_bake_tag
  type: dict
generation:
  description: The hash of the patched files.
  returned: with bi100_bake_tag
  type: str
patches:
  description: Each patch with its C(state) and C(reason).
  returned: with bi100_bake_tag
  type: dict
"""

import base64

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._places.container.bake import BakeSettings, SentProgram, bake
from ..module_utils._serving.settings import ServiceSettings
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.target import Target


def step(node: Target, module: AnsibleModule) -> Result:
    """Build the patched image, and return its tag with the plan that it holds."""
    program = base64.b64decode(node.settings.read(SentProgram).program)
    bake_settings = node.settings.read(BakeSettings)
    service_settings = node.settings.read(ServiceSettings)
    plan, result = bake(bake_settings, service_settings, node.selection(), module.check_mode, program)
    diff = {"diff": {"prepared": plan.diff(node.secret_files())}} if module._diff else {}
    return {**plan.summary(), **result, **diff, "msg": f"{result['image']['tag']} has generation {plan.generation}."}


if __name__ == "__main__":
    run(Target, step)
