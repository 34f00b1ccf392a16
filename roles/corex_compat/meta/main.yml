---
galaxy_info:
  author: The bi100.fleet maintainers
  description: Fit vLLM to the torch, Triton and ixformer of CoreX 3.2.3
  license: Apache-2.0
  min_ansible_version: "2.19"
