---
argument_specs:
  main:
    short_description: Serve real prefill requests, and record which path ran
    description: Sends requests that read the paged cache, checks the answers, and reads each rank's evidence.
    options:
      bi100_expect_path:
        type: str
        choices: [any, triton, fallback]
        default: any
        description: The path that must serve for the node to pass.
      bi100_request_timeout:
        type: float
        default: 300
        description: Seconds for one request. The first also gets C(bi100_compile_timeout).
      bi100_logprob_tolerance:
        type: float
        default: 0.25
        description: How far a log-probability may be from the uncached answer's, and from the last good record's.
      bi100_first_token_ratio:
        type: float
        default: 2
        description: >-
          How many times the last good record's time to first token an upgraded node may take. Half a second more
          always passes.
