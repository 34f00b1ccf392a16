#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: report
short_description: Write the run's report
description:
  - Writes C(latest.json) and a kept copy in C(bi100_report_dir), and shows a table. Run it once.
author: The bi100.fleet maintainers
options: {}
"""

EXAMPLES = r"""
- name: Report
  bi100.fleet.report:
  run_once: true
"""

RETURN = r"""
path:
  description: The kept copy.
  returned: success
  type: str
failures:
  description: A message for each host that needs attention.
  returned: success
  type: dict
"""
