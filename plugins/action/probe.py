from ..module_utils._base.store import Store, fingerprint
from ..plugin_utils._actions.action import Result
from ..plugin_utils._actions.probing import ProbingAction
from ..plugin_utils._reporting import kernels
from ..plugin_utils._rollout import contests


class ActionModule(ProbingAction):
    def perform(self) -> Result:
        """Nodes take turns, until one that is set up like this one has come through without a hang."""
        like = fingerprint([self.record.survey.probe_like or self.host, self.settings["bi100_probe_risky_kernels"]])
        turns = Store(self.ledger.folder / "probed")
        with turns.locked():
            if not turns.load(like):
                result = self._probe()
                if result.get("changed") and not result.get("failed"):
                    turns.save(like, {"node": self.host})
                return result
        return self._probe()

    def _probe(self) -> Result:
        """Probe with the fleet's contests, and add the node's own to them."""
        forget = self.settings["bi100_probe_again"] and not self._task.check_mode
        result = self.call_on_cards(contests=contests.gather(self.report_dir(), self.ledger.run, (), forget))
        found = result.pop("contests", ())
        if result.get("failed") or self._task.check_mode:
            return result
        contests.gather(self.report_dir(), self.ledger.run, found, forget)
        if result["changed"]:
            result["remarks"] = kernels.changes(result["checks"])
        return result
