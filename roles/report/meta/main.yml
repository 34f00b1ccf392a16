---
galaxy_info:
  author: The bi100.fleet maintainers
  description: Write the run's report, and show it as a table
  license: Apache-2.0
  min_ansible_version: "2.19"
