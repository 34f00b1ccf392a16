---
galaxy_info:
  author: The bi100.fleet maintainers
  description: Upgrade a node, and roll it back if it fails
  license: Apache-2.0
  min_ansible_version: "2.19"
