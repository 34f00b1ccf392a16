from __future__ import annotations

DOCUMENTATION = r"""
name: balancer_host
short_description: The hosts from which a node's balancers are driven
description:
  - Gives C(bi100_haproxy_host) for each of a node's HAProxy instances, and then C(bi100_nginx_host) for each nginx.
  - It gives nothing for a node without a known balancer.
author: The bi100.fleet maintainers
"""

EXAMPLES = r"""
- name: Read the node's state in the balancer
  bi100.fleet.balancer:
  delegate_to: "{{ lookup('bi100.fleet.balancer_host') }}"
"""

RETURN = r"""
_list:
  description: A host name for each instance.
  type: list
"""

from typing import Any

from ansible.plugins.lookup import LookupBase

from ..module_utils._balancers import instances
from ..module_utils._base.errors import Refusal
from ..plugin_utils._inputs.settings import plain
from ..plugin_utils._inputs.specs import DEFAULTS, PREFIX


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Any = None, **_: Any) -> list[str]:
        """Return the host of each balancer that this node is behind."""

        def setting(name: str) -> Any:
            value = plain(self._templar.template(variables.get(PREFIX + name)))
            return DEFAULTS[PREFIX + name] if value is None else value

        try:
            return [instance.host for instance in instances.named(setting)]
        except Refusal:  # the task's action names the mistake, and enters it in the report
            return [variables["inventory_hostname"]]
