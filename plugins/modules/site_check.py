#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: site_check
short_description: Note in the report that the site's own tasks have passed
description:
  - The role C(rollout) calls it after C(bi100_gate_tasks) and C(bi100_soak_tasks). It runs on the controller.
author: The bi100.fleet maintainers
options:
  passed:
    description: The check.
    type: str
    choices: [gate_tasks, soak_tasks]
    required: true
"""

EXAMPLES = r"""
- name: Note that they have passed
  bi100.fleet.site_check:
    passed: gate_tasks
"""

RETURN = ""
