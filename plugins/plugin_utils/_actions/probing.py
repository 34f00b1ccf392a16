"""The action of a module that launches kernels."""

from __future__ import annotations

from collections.abc import Callable

from ...module_utils._base.store import Store, fingerprint
from .._inputs.specs import ROOT
from .._reporting import kernels
from .._rollout import contests, hangs
from .._rollout.state import Json
from .action import NodeAction, Result


class ProbingAction(NodeAction):
    """An action that shares kernel hangs and contests (timing trials) between the fleet and the node's probe."""

    @property
    def _forgets(self) -> bool:
        """Whether the hangs and contests of earlier runs are dropped, as bi100_probe_again asks."""
        return bool(self.settings["bi100_probe_again"] and not self._task.check_mode)

    def card_arguments(self) -> Json:
        """Return what the node needs before it launches a kernel, such as what has hung anywhere in the fleet."""
        hung = hangs.gather(self.report_dir(), self.ledger.run, self.host, of_node=(), forget=self._forgets)
        return {"hung": hung, "card_script": (ROOT / "files/engine/cards.py").read_text()}

    def collect_hangs(self, result: Result) -> Result:
        """Add the node's kernel hangs to the fleet's list, and return the result unchanged."""
        hangs.gather(self.report_dir(), self.ledger.run, self.host, result.get("hung", ()), self._forgets)
        return result

    def probe_arguments(self) -> Json:
        """Return what the node needs for a probe: all of `card_arguments`, and the fleet's contests."""
        return {
            **self.card_arguments(),
            "contests": contests.gather(self.report_dir(), self.ledger.run, of_node=(), forget=self._forgets),
        }

    def collect_probe_findings(self, result: Result) -> Result:
        """Add the node's contests between kernels to the fleet's, and remark on a kernel that has changed."""
        its_contests = self.collect_hangs(result).pop("contests", ())
        if result.get("failed") or self._task.check_mode:
            return result
        contests.gather(self.report_dir(), self.ledger.run, its_contests, self._forgets)
        if result["changed"]:
            result["remarks"] = kernels.changes(result["checks"])
        return result

    def probe_if_first(self, probe: Callable[[], Result]) -> Result | None:
        """Run `probe` under a lock, unless a node with the same setup has already probed successfully in this run.

        In that case return None, and the caller probes without the lock. This way a kernel that hangs harms only one
        node.
        """
        setup = fingerprint([self.record.survey.probe_like or self.host, self.settings["bi100_probe_risky_kernels"]])
        turns = Store(self.ledger.folder / "probed")
        with turns.locked():
            if turns.load(setup):
                return None
            result = probe()
            if result.get("changed") and not result.get("failed"):
                turns.save(setup, {"node": self.host})
            return result
