---
galaxy_info:
  author: The bi100.fleet maintainers
  description: Serve vLLM's paged prefill with a proven Triton kernel, or with a PyTorch fallback
  license: Apache-2.0
  min_ansible_version: "2.19"
