---
argument_specs:
  main:
    short_description: Fit vLLM to the torch, Triton and ixformer of CoreX 3.2.3
    description:
      - Applies the shims C(env_override), C(triton_stream), C(ixformer_infer) and C(ixformer_distributed), which take
        effect on C(import vllm). A shim does nothing where its library is missing or already has the feature.
      - Applies C(empty_logits), C(block_ops) and C(stream_usage), which fix faults on a request's path.
      - Applies C(end_connections), with which a draining server ends each connection after its answer.
    options:
      bi100_custom_ipc:
        type: bool
        default: false
        description:
          - Let ixformer's all-reduce use the memory of a node's cards directly, by putting C(ENABLE_CUSTOM_IPC=1) in the
            service's environment. It comes with the patch C(env_override).
          - With several ranks it speeds up decode, takes some of the KV cache, and changes float16 rounding.
      bi100_env_overrides:
        type: dict
        default:
          NCCL_CUMEM_ENABLE: "0"
          PYTORCH_NVML_BASED_CUDA_CHECK: "1"
          TORCHINDUCTOR_COMPILE_THREADS: "1"
        description:
          - Variables that C(import vllm) sets in every process, over those that the process was started with.
          - A mapping of your own replaces this one whole. It is written into the package, so put no secret in it.
