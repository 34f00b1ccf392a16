import time

from ..module_utils._balancers.haproxy import HAProxy
from ..module_utils._base.store import Store, fingerprint
from ..plugin_utils._actions import site_tasks
from ..plugin_utils._actions.action import Result
from ..plugin_utils._actions.balancing import BalancerAction
from ..plugin_utils._rollout.state import Json

_UNWATCHED = {"name": "soak_errors", "outcome": "not_judged", "reason": "Only HAProxy's counters can be read."}


class ActionModule(BalancerAction):
    """The usual weights wait in the report folder, where they outlast a run that is killed."""

    def perform(self) -> Result:
        steps = {"lowered": self._lower, "watched": self._watch, "restored": self._restore}
        spec = {"state": {"choices": list(steps), "required": True}, "settings": {"type": "raw"}, "target": {}}
        state = self.validate_argument_spec({**spec, "instance": {"type": "int"}})[1]["state"]
        self.proxies = [each for each in self.instances if each.kind is HAProxy]
        if not (self._watches() if state == "watched" else self.proxies and self.instance in self.proxies):
            return {"skipped": True, "msg": "This balancer has no part in that."}
        if self.proxies:
            backend = self.settings["bi100_haproxy_backend"]
            self.memory = Store(self.report_dir() / "weights")
            self.balancer = fingerprint([self.instance.host, self.instance.address, backend])
        return steps[state]()

    def _watches(self) -> bool:
        """The HAProxy that has had most requests during this run does, and else the first balancer."""
        seen = self.ledger.kept(self.host, "balancers")
        ranked = sorted(self.proxies, key=lambda each: -seen.get(str(each), {}).get("requests", 0))
        return not self.instances or self.instance == (ranked or self.instances)[0]

    def _usual(self) -> Json:
        return dict(self.memory.load(self.balancer).get("weights", {}))

    def _call(self, usual: Json) -> Result:
        schedule = self.ledger.schedule()
        here = self.instance.host, self.instance.address
        seats = ((seat, name) for name, seats in schedule.seats.items() for seat in seats if seat.balancer == here)
        servers = [(seat.server, self.ledger.host(name)) for seat, name in seats if name in schedule.hosts]
        return self.call(
            canaries=[server for server, host in servers if host.begun and not host.error and not host.reached],
            upgraded=[server for server, host in servers if host.reached or not (host.survey.pending or host.error)],
            usual_weights=usual,
            percents=self.settings["bi100_canary_weights"],
            seconds=schedule.soak,
        )

    def _lower(self) -> Result:
        with self.memory.locked():  # against another canary, which would read the lowered weights as the usual ones
            result = self._call({})
            if "weights" in result:
                self.memory.save(self.balancer, {"weights": {**result["weights"], **self._usual()}}, 0o644)
                result = self._call(self._usual())
        return result

    def _restore(self) -> Result:
        if not self._usual():
            return {"skipped": True, "msg": "No weight was changed."}
        result = self._call(self._usual())
        if not result.get("failed"):
            self.memory.remove(self.balancer)
        return result

    def _watch(self) -> Result:
        if self.proxies:
            result = self._call(self._usual())
        else:
            time.sleep(self.ledger.schedule().soak)
            result = {"gate": [_UNWATCHED]}
        found = result.get("gate", [])
        result["gate"] = [*self.record.shown.get("gate", ()), *found]
        if result.get("failed") or not found:
            return result
        result["gate"].append(site_tasks.before("soak_tasks", self.settings["bi100_soak_tasks"]))
        least, errors = self.settings["bi100_soak_min_requests"], found[0]
        if least and errors["outcome"] == "not_judged":
            self.ledger.halt(
                f"{self.host}: {errors['reason']} bi100_soak_min_requests is {least}. The canary keeps serving. "
                "Look at it, and then run again, or run rollback.yml."
            )
        return result
