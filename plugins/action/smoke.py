"""Send a node's server the gate's requests or the smoke test."""

from ..module_utils._base.vocabulary import Step
from ..plugin_utils._actions import gating
from ..plugin_utils._actions.action import NodeAction, Result


class ActionModule(NodeAction):
    step = Step.SMOKE

    def perform(self) -> Result:
        """Ask the old server for its answers, run the gate or run the smoke test, as the task's arguments say."""
        switches = {"gate": {"type": "bool"}, "old_server": {"type": "bool"}}
        given = self.validate_argument_spec({**switches, "settings": {"type": "raw"}, "target": {}})[1]
        if given["old_server"]:
            self.step = Step.ASK_OLD_SERVER
            if not gating.needs_old_answers(self):
                return {"skipped": True, "msg": "Its answers are known."}
            return self.call(is_canary=gating.is_canary(self))
        if given["gate"]:
            self.step = Step.GATE
            return gating.process_gate_result(self, self.call(**gating.fleet(self)))
        return gating.process_smoke_result(self, self.call())
