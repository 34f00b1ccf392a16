---
galaxy_info:
  author: The bi100.fleet maintainers
  description: Speed up the planning of FlashInfer's variable block-sparse attention
  license: Apache-2.0
  min_ansible_version: "2.19"
