#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: report
short_description: Write the run's report
description:
  - Writes C(latest.json), C(latest.html) and a kept copy of each in C(bi100_report_dir), and shows a table.
  - Run it once. It writes in check mode too, and never reports a change.
author: The bi100.fleet maintainers
options:
  audit:
    description:
      - Report what M(bi100.fleet.audit_info) found, and compare each node with its group.
      - This writes C(audit.json), C(audit.html) and C(bi100_metrics_file), and leaves the other reports alone.
    type: bool
    default: false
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
