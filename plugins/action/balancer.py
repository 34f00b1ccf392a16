from dataclasses import asdict, replace
from functools import partial

from ansible.utils.display import Display

from ..module_utils._balancers import instances
from ..module_utils._balancers.base import Standing
from ..module_utils._balancers.kinds import KINDS
from ..module_utils._base.errors import Refusal
from ..module_utils._base.names import RETURN
from ..plugin_utils._actions import moves
from ..plugin_utils._actions.action import Result, seats_of
from ..plugin_utils._actions.balancing import BalancerAction, prefix_of
from ..plugin_utils._rollout import policy


class ActionModule(BalancerAction):
    def perform(self) -> Result:
        if not self.instances:
            raise Refusal(f"Set {' or '.join(f'bi100_{kind.switch}' for kind in KINDS)}.")
        instance, host, state = self.instance, self.record, self.args.get("state", "read")
        self.step = self.step.replace("balancer", instance.kind.name)
        call = partial(
            self.call,
            kind=instance.kind.name,
            prefix=prefix_of(instance, self.instances),
            nodes=self._other_nodes(),
            may_refuse=state in ("read", "drained") and self._is_before_a_drain(),
            should_be_up=host.should_be_up,
            should_be_out=state == "held" or (state == "restored" and policy.was_kept_out(host)),
        )
        if state == "drained":
            result = moves.drain(self, call)
        elif state == "restored":
            result = moves.restore(self, call)
        else:
            result = call()
        result.pop("carried", None)
        serving = result.pop("serving_servers", {})
        if result.pop("slipped", False):
            self._warn(result, state)
        if "balancer" in result:
            own = Standing(**result["balancer"])
            result["balancer"] = asdict(self._merged(own, result.pop("requests", 0)))
            if state == "drained" and host.standing and host.standing.states != result["balancer"]["states"]:
                result["changed"] = True  # though another node of the wave may have made the change
            if state == "read":
                seat = seats_of(self.settings, self.host)[self.instances.index(instance)]
                self.ledger.save_serving(seat, serving)
                policy.check_floor(replace(host, standing=own), self.ledger.schedule(), seat, serving)
                policy.check_returned(replace(host, standing=own))
        return result

    def _other_nodes(self) -> list[str]:
        """Return the names that the rest of the fleet may have in a balancer."""
        seats = self.ledger.schedule().seats
        names = {*map(str, self.variables["groups"].get("inference", ()))} - seats.keys() - {self.host}
        return sorted(names | {seat.server for name in seats.keys() - {self.host} for seat in seats[name]})

    def _is_before_a_drain(self) -> bool:
        """Return whether a refusal would keep the node in service. One that is out must be able to come back."""
        host = self.record
        if host.begun or host.survey.resumed or host.job == RETURN:
            return False
        return host.survey.pending or not host.job  # without a job, the role is used alone

    def _merged(self, own: Standing, requests: int) -> Standing:
        """With what the other instances showed last. The soak goes by their `requests` since the first look."""
        seen = self.ledger.kept(self.host, "balancers")
        first = seen.get(str(self.instance), {}).get("first", requests)
        gained = requests - first if requests >= first else requests
        seen[str(self.instance)] = {"standing": own, "first": first, "requests": gained}
        self.ledger.keep(self.host, "balancers", seen)
        return instances.merged([seen[name]["standing"] for name in map(str, self.instances) if name in seen])

    def _warn(self, result: Result, state: str) -> None:
        instance, kinds = self.instance, tuple(kind.name for kind in KINDS)
        steps = (each["step"] for each in reversed(self.record.shown.get("steps", [])))
        last = next((step for step in steps if not step.startswith((*kinds, "progress"))), "")
        when = f"by the end of the step `{last}`" if last and state != "drained" else "during its drain"
        mended = (
            "It may have had traffic before it passed the gate." if state == "restored" else "It was drained again."
        )
        remark = (
            f"{instance.kind.title} on {instance.host} ({instance.address}) had put the node back {when}, "
            f"as a reload or a new configuration does. {mended}"
        )
        Display().warning(f"{self.host}: {remark}")
        result["remarks"] = [*result.get("remarks", ()), remark]
