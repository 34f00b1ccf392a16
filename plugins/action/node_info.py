from dataclasses import replace

from ..module_utils._base.errors import Failure
from ..plugin_utils._actions.action import NodeAction, Result


class ActionModule(NodeAction):
    def act(self) -> Result:
        if self.args.get("host"):
            self.host = str(self.args["host"])
            self.record = self.ledger.host(self.host)
        return super().act()

    def perform(self) -> Result:
        self.record = replace(self.record, wishes=self.read_wishes())
        result = self.call()
        if astray := result.get("astray"):
            seen = {key: result[key] for key in ("serving", "left_out")}
            raise Failure(f"The node doesn't run its release: {'; '.join(astray)}.", **seen)
        return result
