---
galaxy_info:
  author: The bi100.fleet maintainers
  description: Put timers around the cache write and both prefill calls of vLLM's XFormers backend
  license: Apache-2.0
  min_ansible_version: "2.19"
