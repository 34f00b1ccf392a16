---
argument_specs:
  main:
    short_description: Fit vLLM to the torch, Triton and ixformer of CoreX 3.2.3
    description:
      - Applies the patches C(env_override), C(triton_stream), C(ixformer_infer) and C(ixformer_distributed).
      - All take effect on C(import vllm). A shim does nothing where its library is missing or already has the feature.
    options:
      bi100_env_overrides:
        type: dict
        default:
          NCCL_CUMEM_ENABLE: "0"
          PYTORCH_NVML_BASED_CUDA_CHECK: "1"
          TORCHINDUCTOR_COMPILE_THREADS: "1"
        description:
          - Variables that C(import vllm) sets in every process, over those that the process was started with.
          - A mapping of your own replaces this one whole. It is written into the package, so put no secret in it.
