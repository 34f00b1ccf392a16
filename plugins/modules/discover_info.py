#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: discover_info
short_description: Find the vLLM and SGLang servers that run on a host
description:
  - Reads each server's interpreter, command, environment, folder, user, port, unit or container, and hand edits.
  - It writes nothing, and sends no request. Secrets stay on the host.
  - M(bi100.fleet.discover) makes an inventory of what it has found.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
"""

EXAMPLES = r"""
- name: Look for servers
  bi100.fleet.discover_info:
"""

RETURN = r"""
ports:
  description: The ports of the servers that can be adopted.
  returned: success
  type: list
"""

from ..module_utils._steps.discovery import discover
from ..module_utils._steps.entry import READS_ONLY, run
from ..module_utils._steps.target import Target

if __name__ == "__main__":
    run(Target, lambda node, _: discover(node.settings), READS_ONLY)
