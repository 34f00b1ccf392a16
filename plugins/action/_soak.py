"""Run the canary's soak in one of its balancers.

The usual weights are stored on the canary, so that a later run can restore them if this one is killed.
"""

import time

from ..module_utils._balancers.haproxy import HAProxy
from ..module_utils._base.vocabulary import ErrorCode, Step
from ..plugin_utils._actions import site_tasks, weights
from ..plugin_utils._actions.action import Result
from ..plugin_utils._actions.balancing import BalancerAction
from ..plugin_utils._rollout.state import Json

_UNWATCHED = {
    "name": "soak_errors",
    "outcome": "not_judged",
    "gap": "usual",
    "reason": "Only HAProxy's counters can be read.",
}


class ActionModule(BalancerAction):
    def act(self) -> Result:
        self.step = Step.SOAK if self.args.get("state") == "watched" else Step.WEIGH
        return super().act()

    def perform(self) -> Result:
        """Do the part of the soak that the task's `state` names, or skip it if this balancer has no part in that."""
        handlers = {
            "read": self._read,
            "lowered": self._lower_weights,
            "watched": self._watch_stage,
            "restored": self._restore_weights,
        }
        numbers = {"instance": {"type": "int"}, "stage": {"type": "int"}}
        self.given = self.validate_argument_spec({"state": {"choices": list(handlers), "required": True}, **numbers})[1]
        self.percents = self.settings["bi100_canary_weights"] or [100]
        self.proxies = [instance for instance in self.instances if instance.kind is HAProxy]
        is_a_proxy = bool(self.proxies) and self.instance in self.proxies
        has_a_part = self._watches() if self.step is Step.SOAK else is_a_proxy
        if not has_a_part:
            return {"skipped": True, "msg": "This balancer has no part in that."}
        return handlers[self.given["state"]]()

    def _watches(self) -> bool:
        """Return whether this balancer watches the soak.

        That is the HAProxy that has had most requests during this run, and else the first balancer.
        """
        by_instance = self.ledger.kept(self.host, "balancers")
        busiest_first = sorted(self.proxies, key=lambda proxy: -by_instance.get(str(proxy), {}).get("requests", 0))
        return not self.instances or self.instance == (busiest_first or self.instances)[0]

    def _saved_weights(self) -> Json:
        """Return this balancer's stored `usual` weights and the soak's `percents`, or nothing if none are stored."""
        return dict(self.ledger.kept(self.host, "weights").get(weights.key(self.settings, self.instance), {}))

    def _save_weights(self, noted: Json | None) -> None:
        """Keep this balancer's usual weights in the ledger, or with None forget them."""
        by_balancer = {**self.ledger.kept(self.host, "weights"), weights.key(self.settings, self.instance): noted}
        self.ledger.keep(self.host, "weights", {key: entry for key, entry in by_balancer.items() if entry})

    def _call(self, **more: object) -> Result:
        """Call the module, with the names that the canaries and the upgraded nodes have in this balancer."""
        schedule = self.ledger.schedule()
        here = self.instance.host, self.instance.address
        seats = ((seat, name) for name, seats in schedule.seats.items() for seat in seats if seat.balancer == here)
        servers = [(seat.server, self.ledger.host(name)) for seat, name in seats if name in schedule.hosts]
        return self.call_with(
            {"state": self.given["state"]},
            canaries=[server for server, host in servers if host.begun and not host.error and not host.reached],
            upgraded=[server for server, host in servers if host.reached or not (host.survey.pending or host.error)],
            **self._saved_weights(),
            **more,
        )

    def _read(self) -> Result:
        """Read the balancer's usual weights, and store them in the ledger."""
        result = self._call()
        if "weights" in result:
            self._save_weights({"usual": result["weights"], "percents": self.percents})
        return result

    def _lower_weights(self) -> Result:
        """Give the canaries the first stage's share of the traffic."""
        return self._call(percent=self.percents[0])

    def _restore_weights(self) -> Result:
        """Give the servers their usual weights back, if this run has changed them. If that fails, halt the run."""
        error = self.record.error
        if not self._saved_weights() or (error and error.code in (ErrorCode.LOCK_LOST, ErrorCode.LOCKED)):
            return {"skipped": True, "msg": "This run has no weight to restore."}
        result = self._call()
        if result.get("failed"):
            self.ledger.halt(f"The usual weights around {self.host} couldn't be restored.")
        else:
            self._save_weights(noted=None)
            weights.forget_in_reports(self, self.instance)
        return result

    def _watch_stage(self) -> Result:
        """Watch one stage of the soak, and return the gate's findings with those of the soak.

        Without HAProxy, it only waits. The run is halted if the stage fails, or if the whole soak saw too few requests.
        """
        stage = self.given["stage"]
        stages = len(self.percents)
        if stage and self.ledger.halted():
            return {"skipped": True, "msg": "Another canary has failed."}
        seconds = self.ledger.schedule().soak / stages
        if self.proxies:
            timing = {"seconds": seconds, "later_seconds": seconds * (stages - stage - 1)}
            result = self._call(percent=self.percents[stage], traffic=self.ledger.kept(self.host, "traffic"), **timing)
            self.ledger.keep(self.host, "traffic", result.pop("traffic", {}))
        else:
            time.sleep(seconds)
            result = {"gate": [_UNWATCHED]}
        findings = result.get("gate", [])
        if result.get("failed"):
            self.ledger.halt(f"{self.host} failed.")  # at once, so that no other canary's share goes on rising
        elif findings and stage == stages - 1:
            self._check_enough_traffic(findings[0])
            findings.append(site_tasks.before("soak_tasks", self.settings["bi100_soak_tasks"]))
        earlier = [finding for finding in self.record.report.get("gate", ()) if finding["name"] not in _names(findings)]
        return {**result, "gate": [*earlier, *findings]}

    def _check_enough_traffic(self, errors: Json) -> None:
        """Halt the run if the soak saw fewer requests than bi100_soak_min_requests."""
        least = self.settings["bi100_soak_min_requests"]
        if least and errors["outcome"] == "not_judged":
            self.ledger.halt(
                f"{self.host}: {errors['reason']} bi100_soak_min_requests is {least}. The canary keeps serving. "
                "Look at it, and then run again, or run rollback.yml."
            )


def _names(findings: list[Json]) -> set[str]:
    return {finding["name"] for finding in findings}
