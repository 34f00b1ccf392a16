---
galaxy_info:
  author: The bi100.fleet maintainers
  description: Start, stop or restart the inference server
  license: Apache-2.0
  min_ansible_version: "2.19"
