#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: bundle
short_description: Pack what is known of a node into one archive
description:
  - Writes the node's logs, state, verdicts, versions and card listing to C(bundles) in C(bi100_report_dir).
  - Secrets are masked, and clients' text is left out of the logs.
  - It changes nothing on the node, and sends the server no request but C(/health).
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
"""

EXAMPLES = r"""
- name: Pack what is known of a node into one archive
  bi100.fleet.bundle:
"""

RETURN = r"""
path:
  description: The archive on the controller.
  returned: success
  type: str
missing:
  description: Why each part that is not in the archive could not be read.
  returned: success
  type: dict
"""

from ..module_utils._steps.bundle import bundle
from ..module_utils._steps.entry import READS_ONLY, run
from ..module_utils._steps.node import Node

if __name__ == "__main__":
    run(Node, lambda node, _: bundle(node), READS_ONLY)
