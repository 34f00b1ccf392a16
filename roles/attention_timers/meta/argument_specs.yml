---
argument_specs:
  main:
    short_description: Put timers around the cache write and both prefill calls of vLLM's XFormers backend
    description:
      - Applies the patch C(attention_timers). The timers cost nothing until they are turned on.
    options:
      bi100_profile:
        type: bool
        default: false
        description:
          - Turn the timers on, by putting C(BI100_PROFILE=1) in the service's environment.
          - Each timed call then synchronises the card twice and logs a line, which slows serving.
          - To time only some calls, also give the service C(BI100_PROFILE_FILTER), with comma-separated globs.
