---
galaxy_info:
  author: The bi100.fleet maintainers
  description: Let SGLang's MoE router skip the dead rows of speculative decoding
  license: Apache-2.0
  min_ansible_version: "2.19"
