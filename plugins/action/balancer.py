"""Read, drain, hold or restore a node in one of its balancers."""

from dataclasses import asdict, replace
from functools import partial

from ansible.utils.display import Display

from ..module_utils._balancers import instances
from ..module_utils._balancers.base import BalancerStatus
from ..module_utils._balancers.kinds import KINDS
from ..module_utils._base.errors import Failure, Refusal
from ..module_utils._base.vocabulary import Step
from ..plugin_utils._actions import moves, readings
from ..plugin_utils._actions.action import Result, seats_of
from ..plugin_utils._actions.balancing import BalancerAction, may_refuse, own_settings
from ..plugin_utils._rollout import cycle, policy
from ..plugin_utils._rollout.state import BackendSlot, Json, Phase

_STEPS = {"drained": Step.TAKE_OUT, "held": Step.HOLD_OUT, "restored": Step.PUT_BACK}


class ActionModule(BalancerAction):
    def act(self) -> Result:
        self.step = _STEPS.get(self.args.get("state", ""), Step.READ_BALANCER)
        return super().act()

    def perform(self) -> Result:
        """Read the node's state in one balancer or move it there, and keep in the ledger what the balancer said."""
        if not self.instances:
            raise Refusal(f"Set {' or '.join(f'bi100_{kind.switch}' for kind in KINDS)}.")
        self.balancer_kind = self.instance.kind.name
        result = self._read() if self.step is Step.READ_BALANCER else self._move()
        result.pop("carried", None)
        if result.pop("slipped", False):
            self._warn(result)
        if "serving_servers" in result:
            self.ledger.save_serving(self._seat(), result.pop("serving_servers"))
        if absence := result.pop("absence", None):
            self.ledger.keep(self.host, "absence", absence)
        if "balancer" in result:
            self._merge_status_and_check_floor(result)
        return result

    def _seat(self) -> BackendSlot:
        """Return this node's place in the balancer that the task is for."""
        return seats_of(self.settings, self.host)[self.instances.index(self.instance)]

    def _read(self) -> Result:
        """Read the node's status, unless the drain that follows can check it by itself."""
        drain_will_check = self._take_out_can_compare()
        self.ledger.keep(self.host, "take-out", {"compares": drain_will_check})
        if drain_will_check:
            return {"skipped": True, "msg": "The drain will see whether the balancer is still as it was."}
        return readings.read(self, nodes=self._fleet_names())

    def _take_out_can_compare(self) -> bool:
        """Return whether the drain's own call can check that the balancer is as last read, which saves a read.

        It can't if the node has several balancers, or if the call moves other nodes too.
        """
        host = self.record
        if not (host.phase is Phase.LOCKED and policy.is_about_to_leave(host) and host.standing):
            return False
        takes_others_along = self.instance.kind.moves_waves and len(self.variables["ansible_play_batch"]) > 1
        if len(self.instances) > 1 or takes_others_along:
            return False
        try:
            policy.check_floor(host, self.ledger.schedule(), self._seat(), self.ledger.serving(self._seat()))
        except Failure:
            return False  # the floor fails on old data, so read the balancer again
        return True

    def _move(self) -> Result:
        """Take the node out, hold it out, or put it back."""
        host = self.record
        should_be_out = self.step is Step.HOLD_OUT or (self.step is Step.PUT_BACK and policy.was_kept_out(host))
        call = partial(
            self.call,
            **own_settings(self, self.instance),
            nodes=self._fleet_names(),
            may_refuse=self.step is Step.TAKE_OUT and may_refuse(host),
            should_be_up=host.should_be_up,
            should_be_out=should_be_out,
            notes_absence=host.locked and self.step is not Step.HOLD_OUT,
        )
        if self.step is Step.TAKE_OUT:
            return self._take_out(call)
        if self.step is Step.PUT_BACK:
            return moves.restore(self, call)
        return call()

    def _take_out(self, call: partial[Result]) -> Result:
        """Drain the node, and keep in the ledger how that went."""
        marker = self.ledger.kept(self.host, "marker") if cycle.ends_stopped(self.record) else None
        result = moves.drain(self, partial(call, marker=marker, **self._conditions()))
        self.ledger.keep(self.host, "take-out", {"stale": bool(result.get("stale"))})
        if "sees_all" in result:
            drain = {"seconds": result["seconds"], "sees_all": result["sees_all"]}
            self.ledger.keep(self.host, "drains", {**self.ledger.kept(self.host, "drains"), str(self.instance): drain})
        return result

    def _conditions(self) -> Json:
        """Return what the drain must verify before it begins, if the read before it was skipped."""
        host = self.record
        seat = self._seat()
        if not (self.ledger.kept(self.host, "take-out").get("compares") and host.standing):
            return {}
        counted_on = policy.counted_on(host, self.ledger.schedule(), seat, self.ledger.serving(seat))
        return {"expected": asdict(host.standing), "counted_on": counted_on}

    def _merge_status_and_check_floor(self, result: Result) -> None:
        """Put the node's status over all its balancers into the result.

        After a read, or a drain that was skipped because the balancer had changed, also check the floor.
        """
        host = self.record
        status = BalancerStatus(**result["balancer"])
        result["balancer"] = asdict(self._merged_status(status, result.pop("requests", 0)))
        if self.step is Step.READ_BALANCER or result.get("stale"):
            try:
                seat = self._seat()
                policy.check_floor(
                    replace(host, standing=status), self.ledger.schedule(), seat, self.ledger.serving(seat)
                )
            except Failure as failure:
                failure.details.update(balancer=result["balancer"])
                raise
        elif self.step is Step.TAKE_OUT and host.standing and host.standing.states != result["balancer"]["states"]:
            result["changed"] = True  # though another node of the wave may have made the change

    def _fleet_names(self) -> list[str]:
        """Return the names that the fleet's nodes may have in a balancer."""
        seats = self.ledger.schedule().seats
        names = {str(name) for name in self.variables["groups"].get("inference", ())} - seats.keys()
        return sorted(names | {seat.server for host_seats in seats.values() for seat in host_seats})

    def _merged_status(self, status: BalancerStatus, requests: int) -> BalancerStatus:
        """Return this instance's status, merged with what the other instances showed last.

        It also stores how many requests each balancer has had since its first reading. The soak watches the busiest.
        """
        by_instance = self.ledger.kept(self.host, "balancers")
        first_count = by_instance.get(str(self.instance), {}).get("first", requests)
        gained = requests - first_count if requests >= first_count else requests
        by_instance[str(self.instance)] = {"standing": status, "first": first_count, "requests": gained}
        self.ledger.keep(self.host, "balancers", by_instance)
        names = [str(instance) for instance in self.instances]
        return instances.merged([by_instance[name]["standing"] for name in names if name in by_instance])

    def _warn(self, result: Result) -> None:
        """Warn that the balancer had put the node back by itself, and add that to the result's remarks."""
        instance = self.instance
        last_step = self.record.last_work
        when = (
            f"by the end of the step `{last_step}`"
            if last_step and self.step is not Step.TAKE_OUT
            else "during its drain"
        )
        came_back = self.step is Step.PUT_BACK
        consequence = "It may have had traffic before it passed the gate." if came_back else "It was drained again."
        remark = (
            f"{instance.kind.title} on {instance.host} ({instance.address}) had put the node back {when}, "
            f"as a reload or a new configuration does. {consequence}"
        )
        Display().warning(f"{self.host}: {remark}")
        result["remarks"] = [*result.get("remarks", ()), remark]
