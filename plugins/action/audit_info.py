"""Audit one node, and add what the report needs to compare it with similar nodes."""

from ..module_utils._base.store import fingerprint
from ..plugin_utils._actions.action import NodeAction, Result
from ..plugin_utils._patches import catalog


class ActionModule(NodeAction):
    def perform(self) -> Result:
        """Audit the node. The `traits` say which other nodes this one can be compared with."""
        group = self.settings["bi100_audit_group"] or ", ".join(sorted(self.variables["group_names"]))
        traits = {"group": group, "settings": fingerprint(catalog.select(self.settings))}
        result = self.call()
        if not result.get("failed"):
            result["traits"] = {**traits, "kernels": result.pop("kernels")}
        return result
