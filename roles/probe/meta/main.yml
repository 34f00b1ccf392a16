---
galaxy_info:
  author: The bi100.fleet maintainers
  description: Check the cards, and try each kernel in a child process
  license: Apache-2.0
  min_ansible_version: "2.19"
