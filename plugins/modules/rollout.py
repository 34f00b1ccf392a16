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
      - C(undo) finds the last rollout, before the plan of a rollback. Run it once.
      - C(outside) lists the hosts outside the run that a floor counts, and that no balancer shows. Run it once.
      - C(waves) shows the plan, and divides the nodes that need a change into waves. Run it once.
      - C(wave) writes the report so far, and says whether the next wave may go. Run it once a wave.
      - C(confirmed) halts the run unless O(answer) is yes.
      - C(failure) halts the run, and says what to do about this host.
      - C(look) says whether the run has left this host on a release, where it can be looked at.
    type: str
    choices: [undo, outside, waves, wave, confirmed, failure, look]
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
  returned: for waves, wave, confirmed and look
  type: bool
hosts:
  description: Their names.
  returned: for outside
  type: list
remedy:
  description: C(roll_back), C(return) or C(leave).
  returned: for failure
  type: str
"""
