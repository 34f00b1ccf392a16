from ..module_utils._base.store import Store, fingerprint
from ..plugin_utils._actions.action import NodeAction, Result
from ..plugin_utils._inputs.specs import ROOT
from ..plugin_utils._rollout import hangs


class ActionModule(NodeAction):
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
        forget = self.settings["bi100_probe_again"] and not self._task.check_mode
        hung = hangs.gather(self.report_dir(), self.ledger.run, self.host, (), forget)
        result = self.call(hung=hung, card_script=(ROOT / "files/engine/cards.py").read_text())
        hangs.gather(self.report_dir(), self.ledger.run, self.host, result.get("hung", ()), forget)
        return result
