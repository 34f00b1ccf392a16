from ..module_utils._base.store import Store, fingerprint
from ..plugin_utils._actions.action import Result
from ..plugin_utils._actions.probing import ProbingAction


class ActionModule(ProbingAction):
    def perform(self) -> Result:
        """Nodes take turns, until one that is set up like this one has come through without a hang."""
        like = fingerprint([self.record.survey.probe_like or self.host, self.settings["bi100_probe_risky_kernels"]])
        turns = Store(self.ledger.folder / "probed")
        with turns.locked():
            if not turns.load(like):
                result = self.call_on_cards()
                if result.get("changed") and not result.get("failed"):
                    turns.save(like, {"node": self.host})
                return result
        return self.call_on_cards()
