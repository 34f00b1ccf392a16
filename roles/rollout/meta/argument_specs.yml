---
argument_specs:
  main:
    short_description: Upgrade a node, and roll it back if it fails
    description: >-
      Used alone, it plans the play's hosts and upgrades those that need it at once, so give the play a C(serial).
      C(site.yml) uses its parts to plan the whole fleet first, and to go in waves.
    options:
      bi100_waves:
        type: list
        elements: str
        default: ["1", 25%]
        description: Sizes of the waves, as counts or as percentages of the fleet. The first is the canary; the last repeats.
      bi100_min_serving:
        type: str
        default: "0"
        description: >-
          How many nodes, or what percentage, of the group on which it is set must keep serving. Those that get no
          traffic don't count as serving, and those outside C(--limit) count where they are seen to serve.
      bi100_soak:
        type: float
        default: 0
        description: Seconds for which the canary serves traffic before it gets a smoke test and the run goes on.
      bi100_confirm:
        type: bool
        default: false
        description: Ask before the wave after the canary. Any answer but C(yes) halts the run.
      bi100_skip_refused:
        type: bool
        default: false
        description: Go on without the nodes that the plan refuses or can't reach. The run still exits non-zero.
      bi100_strict:
        type: bool
        default: false
        description: Refuse a host that has a C(bi100_) variable which is no setting. Without this, each is warned of and reported.
      bi100_unlock:
        type: bool
        default: false
        description: Take the rollout lock from whoever holds it.
      bi100_rollback_to:
        type: str
        default: previous
        description: >-
          What C(rollback.yml) returns to. C(previous) undoes the last rollout that changed something, on the nodes
          that it changed. Otherwise a name that C(history.yml) shows, or a generation that the node has kept; C(0) is the node as it was found.
      bi100_plan:
        type: path
        description: The JSON report of a plan. The run is refused if the fleet or the settings have changed since that plan.
      bi100_workload:
        type: path
        description: >-
          A file of your own requests, as OpenAI request bodies on a line each, an OpenAI batch file, or ShareGPT
          JSON. C(compare.yml) measures on it in place of its built-in prompts, and the canary's gate replays a sample
          of it.
      bi100_compare_rounds:
        type: int
        default: 1
        description: How often C(compare.yml) changes to the candidate and back. More rounds tell smaller differences from drift.
      bi100_compare_budget:
        type: float
        default: 3600
        description: Seconds for all the measuring of C(compare.yml). The server's starts and gates come on top.
      bi100_compare_require:
        type: raw
        description: >-
          What the candidate must be shown to meet, or C(compare.yml) exits non-zero. A mapping in which
          C(first_token), C(decode), C(throughput) and C(kv_cache) give the factor by which each may be worse, and
          C(answers) is C(same) or C(near_ties).
      bi100_notify_url:
        type: str
        description: >-
          An address to which a run that has work posts JSON at its start, after the canary, and at its end or halt.
          A failure to post is a warning. The address is never shown.
      bi100_maintenance:
        type: bool
        default: true
        description: For C(maintenance.yml). C(true) takes the nodes out and stops them, and C(false) brings them back.
      bi100_maintenance_reason:
        type: str
        description: Why C(maintenance.yml) takes the nodes out. Plans, reports and audits show it.
