"""The action of a module that launches kernels."""

from __future__ import annotations

from .._inputs.specs import ROOT
from .._rollout import hangs
from .action import NodeAction, Result


class ProbingAction(NodeAction):
    def call_on_cards(self, **more: object) -> Result:
        """The node learns what has hung anywhere in the fleet, and the fleet what hangs on the node."""
        forget = self.settings["bi100_probe_again"] and not self._task.check_mode
        hung = hangs.gather(self.report_dir(), self.ledger.run, self.host, (), forget)
        result = self.call(hung=hung, card_script=(ROOT / "files/engine/cards.py").read_text(), **more)
        hangs.gather(self.report_dir(), self.ledger.run, self.host, result.get("hung", ()), forget)
        return result
