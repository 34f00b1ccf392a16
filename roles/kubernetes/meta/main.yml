---
galaxy_info:
  author: The bi100.fleet maintainers
  description: Roll a Deployment to a baked image, and prove each pod
  license: Apache-2.0
  min_ansible_version: "2.19"
