#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: kubernetes
short_description: Roll a Deployment to a baked image, and prove each pod
description:
  - Gives the Deployment C(bi100_kubernetes_deployment) the image C(bi100_kubernetes_image), C(bi100 serve), probes
    and a stop hook. One pod goes first, and must answer as an old pod does. If any pod fails, the Deployment goes back.
  - With C(bi100_kubernetes_patch_file), it writes that change as a patch for Kustomize, and touches no cluster.
  - With C(bi100_kubernetes_uninstall), it takes those fields out again.
  - It runs C(kubectl) on the controller, and supports check mode and diff mode.
author: The bi100.fleet maintainers
options:
  settings:
    description: Settings that replace the host's C(bi100_) variables, with or without that prefix.
    type: dict
"""

EXAMPLES = r"""
- name: Roll the Deployment
  bi100.fleet.kubernetes:
    settings:
      kubernetes_deployment: llm
      kubernetes_image: corex:patched
"""

RETURN = r"""
pods:
  description: The nodes of the run's report. For a trouble that is no pod's, the Deployment is one of them.
  returned: unless it writes a patch, or the settings can't be read
  type: list
  elements: str
"""
