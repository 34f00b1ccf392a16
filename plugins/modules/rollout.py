#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: rollout
short_description: Make a rollout's decisions on the controller
description:
  - Works from what the other modules of this run have found. It touches no node.
author: The bi100.fleet maintainers
options:
  decide:
    description:
      - C(waves) shows the plan, and divides the nodes that need a change into waves. Run it once.
      - C(wave) writes the report so far, and says whether the next wave may go. Run it once a wave.
      - C(confirmed) halts the run unless O(answer) is yes.
      - C(failure) halts the run, and says what to do about this host.
    type: str
    choices: [waves, wave, confirmed, failure]
    required: true
  answer:
    description: What the operator typed.
    type: str
  failure:
    description: The result of the task that failed.
    type: dict
"""

EXAMPLES = r"""
- name: Divide the fleet into waves
  bi100.fleet.rollout:
    decide: waves
  run_once: true
"""

RETURN = r"""
go:
  description: Whether the run goes on.
  returned: except for failure
  type: bool
remedy:
  description: C(roll_back), C(return) or C(leave).
  returned: for failure
  type: str
"""
