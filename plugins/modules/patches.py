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

from ..module_utils._steps.entry import run
from ..module_utils._steps.patching import patch
from ..module_utils._steps.target import Target

if __name__ == "__main__":
    run(Target, lambda node, module: patch(node, module.check_mode, module._diff), family={"type": "str"})
