from ..module_utils._base.names import UNINSTALL
from ..plugin_utils._actions.action import NodeAction, Result


class ActionModule(NodeAction):
    def perform(self) -> Result:
        host = self.record
        as_found = host.arrived or self._task.check_mode or not host.survey.pending
        if host.job != UNINSTALL or host.error or self.ledger.halted() or not as_found:
            return {"skipped": True, "msg": "The state stays, since this run hasn't brought every node back."}
        return self.call()
