---
galaxy_info:
  author: The bi100.fleet maintainers
  description: Bring a node's files to its whole set of patches
  license: Apache-2.0
  min_ansible_version: "2.19"
