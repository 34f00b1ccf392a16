---
galaxy_info:
  author: The bi100.fleet maintainers
  description: Take a node out of its load balancer, and put it back as it was
  license: Apache-2.0
  min_ansible_version: "2.19"
