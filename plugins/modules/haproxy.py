#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: haproxy
short_description: Drain a server in HAProxy, or put it back
description:
  - Talks to C(bi100_haproxy_socket). Delegate it to the host that has the socket.
author: The bi100.fleet maintainers
extends_documentation_fragment: bi100.fleet.node
options:
  state:
    description:
      - C(read) changes nothing. C(drained) waits for the server's sessions to end, then sets maintenance.
      - C(restored) sets the states in O(to), and waits for HAProxy's own check where the server should be up.
    type: str
    choices: [read, drained, restored]
    default: read
  to:
    description: For each backend, C(ready), C(drain) or C(maint). By default the server becomes ready in all.
    type: dict
"""

EXAMPLES = r"""
- name: Drain this host
  bi100.fleet.haproxy:
    state: drained
  delegate_to: lb1
"""

RETURN = r"""
balancer:
  description: Its C(server) name, its C(states) by backend, and whether it is C(up).
  returned: success
  type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._balancers import haproxy
from ..module_utils._steps.entry import Result, run
from ..module_utils._steps.node import Node


def step(node: Node, module: AnsibleModule) -> Result:
    return haproxy.bring(node.settings._values, module.params["state"], module.params["to"], module.check_mode)


if __name__ == "__main__":
    run(step, **haproxy.OPTIONS)
