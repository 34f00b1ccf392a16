argument_specs:
  main:
    short_description: Serve vLLM's paged prefill with a proven Triton kernel, or with a PyTorch fallback
    description:
      - Applies C(prefill_dispatch), C(long_decode), C(triton_import), C(triton_tiles), C(prefix_cache_fix) and
        C(wide_head_prefill) to vLLM 0.6.3.
      - Until a probe has judged the kernels on the node, your own functions serve if you have any, or else the fallback.
    options:
      bi100_prefill_policy:
        type: str
        default: fastest
        choices: [fastest, triton, fallback]
        description: >-
          Which of the kernels that the probe found right will serve. V(fastest) takes the fastest, but keeps the one that
          serves unless another is 1.25 times as fast. V(triton) takes a Triton kernel wherever one is right, and
          V(fallback) never launches one.
      bi100_prefill_kernels:
        type: list
        elements: str
        default: [safe, half, site, triton_paged]
        choices: [safe, half, site, fused, triton_release, triton_paged]
        description: >-
          The kernels that are probed and compared. Name just one to measure it on a server. V(safe) remains the last
          resort even when it is left out. V(site) is your own C(forward_prefix), where you have one. V(half) and
          V(triton_paged) also allow the decode kernels of their kind. V(fused) and V(triton_release) can be far less
          accurate than V(safe), so they compete only if you name them.
      bi100_prefill_fallback:
        type: str
        default: builtin
        choices: [builtin, site]
        description: >-
          V(site) makes your own prefill the fallback, in place of V(safe), V(half) and V(fused), even where they
          are faster. ALiBi, sliding windows and fp8 caches still go to V(safe).
      bi100_prefill_scratch_mib:
        type: int
        default: 256
        description: Device memory, in MiB, that one attention call may use beyond its inputs and its output.
      bi100_triton_block:
        type: int
        default: 64
        choices: [16, 32, 64, 128, 256]
        description: >-
          C(BLOCK) of vLLM's Triton prefill kernel, halved for float32. The probe tries these tiles first, and then a
          short list of others.
      bi100_triton_warps:
        type: int
        default: 4
        choices: [1, 2, 4, 8, 16]
        description: C(NUM_WARPS) of vLLM's Triton prefill kernel.
      bi100_decode_limit:
        type: int
        default: 32768
        description: >-
          A decode step whose longest sequence has more tokens than this leaves the vendor's kernel, which is said to
          hang above 32,768, and goes to a kernel of C(long_decode).
