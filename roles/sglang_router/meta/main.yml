---
galaxy_info:
  author: The bi100.fleet maintainers
  description: Keep unused draft tokens from loading experts in SGLang's speculative decoding
  license: Apache-2.0
  min_ansible_version: "2.19"
