#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: history
short_description: Show the kept runs and each node's releases
description:
  - Reads the reports in C(bi100_report_dir), and what M(bi100.fleet.history_info) has found.
  - Run it once. It writes C(history.json) there, in check mode too, and fails if a node couldn't be read.
author: The bi100.fleet maintainers
"""

EXAMPLES = r"""
- name: Show the kept runs and each node's releases
  bi100.fleet.history:
  run_once: true
"""

RETURN = r"""
path:
  description: The file C(history.json).
  returned: success
  type: str
"""
