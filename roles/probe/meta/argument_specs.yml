---
argument_specs:
  main:
    short_description: Check the cards, and try each kernel in a child process
    description: Runs each applied patch's check on a node that isn't serving, and keeps the verdicts on the node.
    options:
      bi100_probe_risky_kernels:
        type: bool
        default: false
        description: Try Triton and fused attention on a BI-V100 too. A kernel that hangs there may cost a reboot.
      bi100_probe_again:
        type: bool
        default: false
        description: Forget all verdicts, C(hung) ones too, and probe afresh. This restarts the nodes, so give it for one run only.
      bi100_model:
        type: dict
        default: {}
        description: >-
          Overrides the shapes that vLLM makes of the server's command, for one rank. The keys are C(heads),
          C(kv_heads), C(head_size), C(dtype), C(block_size), C(kv_cache_dtype), C(sliding_window), C(max_batched_tokens)
          and C(max_model_len).
      bi100_probe_budget:
        type: float
        default: 120
        description: Seconds after which no further kernel is tried.
      bi100_benchmark_budget:
        type: float
        default: 600
        description: Seconds that C(benchmark.yml) shares out among the kernels. A slow one leaves out its largest shapes.
      bi100_compile_timeout:
        type: float
        default: 300
        description: Seconds for importing the engine, and for compiling one kernel.
      bi100_run_timeout:
        type: float
        default: 30
        description: Seconds for a compiled kernel to finish, after which it is C(hung).
      bi100_card_timeout:
        type: float
        default: 20
        description: Seconds for a small matrix product on one card, after which the card is wedged.
