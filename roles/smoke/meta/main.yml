---
galaxy_info:
  author: The bi100.fleet maintainers
  description: Serve real prefill requests, and record which path ran
  license: Apache-2.0
  min_ansible_version: "2.19"
