---
argument_specs:
  main:
    short_description: Serve real requests, judge the answers, and record which kernels ran
    description: >-
      Sends requests that read the paged cache, checks the answers, and reads each rank's evidence. The role C(rollout)
      uses its other parts, the gate of a drained node and the canary's soak.
    options:
      bi100_expect_path:
        type: str
        choices: [any, triton, fallback]
        default: any
        description: The path that must serve for the node to pass.
      bi100_request_timeout:
        type: float
        default: 300
        description: Seconds for one request. One that may launch a kernel for the first time also gets C(bi100_compile_timeout).
      bi100_logprob_tolerance:
        type: float
        default: 0.25
        description: >-
          How far apart the log-probabilities of two answers may be, on average. It is doubled for bfloat16, for an
          fp8 cache, and between two precisions.
      bi100_first_token_ratio:
        type: float
        default: 2
        description: >-
          How many times the old release's time to first token an upgraded node may take. Half a second more always
          passes.
      bi100_token_time_ratio:
        type: float
        default: 2
        description: How many times the old release's time per token an upgraded node may take. 20 ms more always pass.
      bi100_same_answers:
        type: bool
        default: false
        description: >-
          Demand exactly the old release's tokens, also over a forced decode of 1,000 tokens, cold and cached. No near-tie
          is an excuse.
      bi100_accept:
        type: list
        elements: str
        default: []
        description: >-
          The names of differences from the old release that are meant, as a refusal or a failed gate gives them. Set it
          for one run.
      bi100_accept_answers:
        type: bool
        default: false
        description: Take the new release's answers as the baseline, however they differ from the old. Set it for one run.
      bi100_allow_open:
        type: bool
        default: false
        description: >-
          Let a server answer without an API key, although one is set or the old server wanted one. Set it for one run.
      bi100_gate_prompts:
        type: list
        elements: raw
        default: []
        description: >-
          Requests that a node must answer before it gets traffic. Each has a C(request) with C(prompt) or C(messages),
          perhaps a C(name), and demands among C(contains), C(matches), C(reasoning), C(tool_call), C(finish_reason) and C(status).
      bi100_gate_tasks:
        type: path
        description: A task file that runs for each upgraded node before it gets traffic. A failure rolls the node back.
      bi100_canary_weights:
        type: list
        elements: int
        default: []
        description: >-
          Percentages of its usual weight in HAProxy, such as C([10, 50, 100]), which the canary has for equal parts of
          C(bi100_soak).
      bi100_soak_min_requests:
        type: int
        default: 0
        description: The requests that the canary needs for C(bi100_soak) to judge it. If it is set, a soak that isn't judged halts the run.
      bi100_soak_tasks:
        type: path
        description: A task file that runs for the canary at the end of C(bi100_soak). A failure rolls it back.
