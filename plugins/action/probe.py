"""Probe a stopped node's kernels."""

from ..module_utils._base.vocabulary import Step
from ..plugin_utils._actions.action import Result
from ..plugin_utils._actions.probing import ProbingAction


class ActionModule(ProbingAction):
    step = Step.PROBE

    def perform(self) -> Result:
        """Probe under the fleet's lock, or without it once a node with the same setup has probed successfully."""
        return self.probe_if_first(self._probe) or self._probe()

    def _probe(self) -> Result:
        return self.collect_probe_findings(self.call(**self.probe_arguments()))
