#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: audit_info
short_description: Find how a node has changed since its last rollout
description:
  - Compares the files with the committed generation, the process with the files,
    and each rank's path with that of its gate.
  - It writes nothing, and sends the server no request but C(/health). Findings don't fail the task.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
"""

EXAMPLES = r"""
- name: Audit this node
  bi100.fleet.audit_info:
  register: audited
"""

RETURN = r"""
findings:
  description:
    - Each with a C(message), and a C(kind) of C(drift), C(lost), C(unfinished), C(not_serving), C(stale_process),
      C(model_changed) or C(fell_back).
  returned: success
  type: list
prefill:
  description: The C(path), C(kernel), C(reason) and C(ranks) that the live workers have recorded.
  returned: success
  type: dict
generation:
  description: The generation that was last committed.
  returned: success
  type: str
"""

from ..module_utils._steps.audit import audit
from ..module_utils._steps.entry import READS_ONLY, run
from ..module_utils._steps.node import Node

if __name__ == "__main__":
    run(Node, lambda node, _: audit(node.as_it_runs()), READS_ONLY)
