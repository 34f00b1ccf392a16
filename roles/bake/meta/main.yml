---
galaxy_info:
  author: The bi100.fleet maintainers
  description: Turn a base image into a patched one
  license: Apache-2.0
  min_ansible_version: "2.19"
