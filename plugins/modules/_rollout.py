#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: _rollout
short_description: Private. Make a rollout's decisions on the controller
description:
  - The roles of this collection call it, and it may change in any release.
  - Works from what the other tasks of this run have found, and changes no node.
author: The bi100.fleet maintainers
options:
  decide:
    description: Which decision to make.
    type: str
    choices: [undo, absence, outside, waves, wave, confirmed, failure, ending]
    required: true
  answer:
    description: What the operator typed, for C(confirmed).
    type: str
  audit:
    description: Whether the run is an audit, for C(ending).
    type: bool
  failure:
    description: The result of the task that failed, for C(failure).
    type: dict
"""

EXAMPLES = r"""
- name: Divide the fleet into waves
  bi100.fleet._rollout:
    decide: waves
  run_once: true
"""
