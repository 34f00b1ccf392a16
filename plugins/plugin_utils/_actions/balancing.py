"""An action that works on one of a node's balancers. Its task loops over them, and is delegated to each one's host."""

from __future__ import annotations

from functools import cached_property

from ansible.errors import AnsibleConnectionFailure

from ...module_utils._balancers.instances import Instance
from ...module_utils._base.errors import Refusal
from .._rollout.state import HostRun, Json
from .action import NodeAction, Result, instances_of


def prefix_of(instance: Instance, instances: list[Instance]) -> str:
    """Return the prefix for this balancer's pool names in the node's states. A node's only balancer needs none."""
    return str(instance) if len(instances) > 1 else ""


def own_settings(action: NodeAction, instance: Instance) -> dict[str, object]:
    """Return the settings in which the action's host may differ from others that are behind the same instance."""
    instances = instances_of(action.settings)
    given = action.settings.for_node()
    of_the_kind = {name: value for name, value in given.items() if name.startswith(f"{instance.kind.name}_")}
    seat = {"name": action.host, "kind": instance.kind.name, "prefix": prefix_of(instance, instances)}
    return {**of_the_kind, **seat, "state_dir": given["state_dir"], **settings_of(instance, instances)}


def may_refuse(host: HostRun) -> bool:
    """Return whether an unsafe balancer setup may refuse this host.

    It may only before the drain, since a node that is already drained must be able to return.
    """
    if host.begun or host.survey.resumed:
        return False
    return host.survey.pending or not host.planned  # without a plan, the role is used alone


def settings_of(instance: Instance, instances: list[Instance]) -> dict[str, object]:
    """Return the settings that point a module at one of the node's balancers."""
    addresses = [other.address for other in instances if (other.kind, other.host) == (instance.kind, instance.host)]
    return {instance.kind.switch: instance.address, "addresses": addresses}


class BalancerAction(NodeAction):
    """An action on one of the node's balancers. Each balancer is an `Instance`."""

    @cached_property
    def instances(self) -> list[Instance]:
        return instances_of(self.settings)

    @property
    def instance(self) -> Instance:
        """The balancer whose index is the task's argument `instance`. A node with only one needs no index."""
        count = len(self.instances)
        number = str(self.args.get("instance", 0 if count == 1 else ""))
        if not (number.isdecimal() and int(number) < count):
            raise Refusal(
                f"The node has {count} balancers, so `instance` must be a number from 0 to {count - 1}. Use the role "
                "bi100.fleet.balancer, or loop over the lookup bi100.fleet.balancer_host."
            )
        return self.instances[int(number)]

    def call_with(self, arguments: Json, **more: object) -> Result:
        """Run the module with the settings of this one instance."""
        instance = self.instance
        try:
            result = super().call_with(arguments, **{**settings_of(instance, self.instances), **more})
        # A refusal, since the node isn't unreachable, and can still be put back in its other balancers.
        except AnsibleConnectionFailure as error:
            raise Refusal(f"{instance.kind.title}'s host {instance.host} can't be reached: {error}".strip()) from None
        if result.get("failed") and "msg" in result and len(self.instances) > 1:
            result["msg"] = f"On {instance.host}: {result['msg']}"
        return result
