---
galaxy_info:
  author: The bi100.fleet maintainers
  description: Write an inventory of the vLLM and SGLang servers that run
  license: Apache-2.0
  min_ansible_version: "2.19"
