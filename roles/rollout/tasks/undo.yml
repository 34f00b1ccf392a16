---
- name: Recall which rollout changed the node last # noqa: ignore-errors
  bi100.fleet.node_info:
  ignore_errors: true # the plan names the cause

- name: Choose the rollout to undo # noqa: run-once[task]
  bi100.fleet._rollout:
    decide: undo
  run_once: true
