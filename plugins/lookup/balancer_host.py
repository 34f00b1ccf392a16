from __future__ import annotations

DOCUMENTATION = r"""
name: balancer_host
short_description: The host from which a node's balancer is driven
description: Gives C(bi100_haproxy_host) for a node behind HAProxy, and nothing for a node without a known balancer.
author: The bi100.fleet maintainers
"""

EXAMPLES = r"""
- name: Read the node's state in the balancer
  bi100.fleet.balancer:
  delegate_to: "{{ lookup('bi100.fleet.balancer_host') }}"
"""

RETURN = r"""
_list:
  description: One host name, or none.
  type: list
"""

from typing import Any

from ansible.plugins.lookup import LookupBase

from ..module_utils._balancers.kinds import KINDS
from ..plugin_utils._inputs.specs import DEFAULTS, PREFIX


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Any = None, **_: Any) -> list[str]:
        def setting(name: str) -> Any:
            return self._templar.template(variables.get(PREFIX + name, DEFAULTS[PREFIX + name]))

        return [setting(f"{kind.name}_host") for kind in KINDS if setting(kind.switch)][:1]
