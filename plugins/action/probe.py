from ..module_utils._base.vocabulary import Step
from ..plugin_utils._actions.action import Result
from ..plugin_utils._actions.probing import ProbingAction


class ActionModule(ProbingAction):
    step = Step.PROBE

    def perform(self) -> Result:
        return self.as_the_first(self._probe) or self._probe()

    def _probe(self) -> Result:
        return self.after_probe(self.call(**self.for_probe()))
