"""Read one node's releases, and store them in the ledger for the action `history`."""

from ..plugin_utils._actions.action import NodeAction, Result


class ActionModule(NodeAction):
    def perform(self) -> Result:
        result = self.call()
        if not result.get("failed"):
            self.ledger.keep(self.host, "history", {"releases": result["releases"], "notes": result["remarks"]})
        return result
