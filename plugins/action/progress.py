from ..module_utils._base.errors import Failure
from ..plugin_utils._actions.action import NodeAction, Result
from ..plugin_utils._rollout import holder


class ActionModule(NodeAction):
    def perform(self) -> Result:
        step, record = self.args.get("step"), self.record
        if step == "lock":
            return self._lock()
        if step == "unlock" and not record.get("locked"):
            return {"skipped": True, "msg": "This run holds no lock here."}
        if step in ("return", "returned") and record.get("begun"):
            # A rollout has the answer from its own drain, and `done` forgets it: two round trips fewer.
            if "error" not in record:
                self._check_siblings()
            record["drained"] = step == "return"
            return {"balancer_before": record["balancer_before"]}
        result = self.call(balancer_now=record.get("balancer", {}).get("states", {}))
        if step == "drain" and record.get("locked") and not result.get("failed"):
            record.update(begun=True, drained=True, balancer_before=result["balancer_before"])
        if step == "done" and not result.get("failed") and record.get("remedy") != "return":
            record["done"] = self.target()
        return result

    def _lock(self) -> Result:
        if "error" in self.record:
            return {"skipped": True, "msg": "The plan left this node out."}
        held = self.record.get("lock")
        stale = held["run"] if held and (self.settings["bi100_unlock"] or holder.has_ended(held)) else ""
        pending = self.record.get("plan", {}).get("pending", False)
        result = self.call(holder=holder.this_run(self.ledger.run), stale=stale, pending=pending)
        self.record["locked"] = True  # unlocking is harmless where it failed
        if result.get("failed"):
            self.ledger.halt(f"{self.host}: {result['msg']}")
        return result

    def _check_siblings(self) -> None:
        """Servers that share an install pass or fail together, since a rollback changes the files of both."""
        wave = next((wave for wave in self.ledger.schedule().get("waves", ()) if self.host in wave), ())
        for name in wave:
            other = self.ledger.host(name)
            if "error" in other and set(other.get("shares", ())) & set(self.record.get("shares", ())):
                raise Failure(f"{name}, which shares this install, failed.")
