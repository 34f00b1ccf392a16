import time

from ..module_utils._base.errors import Refusal
from ..module_utils._base.past import Stamp
from ..plugin_utils._actions import moves, task_files
from ..plugin_utils._actions.action import NodeAction, Result
from ..plugin_utils._rollout import holder, policy
from ..plugin_utils._rollout.state import Phase


class ActionModule(NodeAction):
    def perform(self) -> Result:
        step = self.args.get("step")
        result = self._record(step)
        if step == "drain" and not result.get("failed"):
            moves.announce(self)
        elif step == "return" and not result.get("failed"):
            moves.announce(self, result.get("balancer_before") or {})
        return result

    def _record(self, step: str | None) -> Result:
        host = self.record
        if step == "lock":
            return self._lock()
        if step == "aside":
            user = holder.this_run(self.ledger.run).user
            reason = self.settings["bi100_maintenance_reason"]
            return self.call(marker={"reason": reason, "user": user, "time": round(time.time())})
        if step == "unlock" and host.phase < Phase.LOCKED:
            return {"skipped": True, "msg": "This run holds no lock here."}
        if step in ("return", "returned") and host.begun:
            # A rollout has the answer from its own drain, and `done` forgets it: two round trips fewer.
            policy.check_siblings(host, map(self.ledger.host, self.ledger.schedule().wave(self.host)))
            return {"balancer_before": host.stood}
        if step == "drain" and host.phase < Phase.LOCKED:  # no plan has looked
            task_files.check(self, "bi100_drain_tasks")
        return self.call(balancer_now=host.standing.states if host.standing else {})

    def _lock(self) -> Result:
        if self.settings["bi100_plan"] and not self.ledger.schedule().hosts:
            raise Refusal("bi100_plan needs site.yml, which plans the whole fleet first.")
        if self.record.error or self.record.aside:
            return {"skipped": True, "msg": "The plan left this node out."}
        survey = self.record.survey
        held = survey.lock
        stale = held.run if held and (self.settings["bi100_unlock"] or holder.has_ended(held)) else ""
        ours = vars(holder.this_run(self.ledger.run))
        stamp = vars(Stamp(self.ledger.schedule().rollout or self.ledger.run, self.ledger.started, survey.wanted))
        result = self.call(
            holder=ours, stale=stale, stamp=stamp, pending=survey.pending, engine_answers=survey.engine_answers
        )
        if result.get("failed"):
            self.ledger.halt(f"{self.host}: {result['msg']}")
        return result
