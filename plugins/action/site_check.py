from dataclasses import replace

from ..plugin_utils._actions import site_tasks
from ..plugin_utils._actions.action import Action, Result


class ActionModule(Action):
    _requires_connection = False

    def act(self) -> Result:
        self.validate_argument_spec({"passed": {"choices": ["gate_tasks", "soak_tasks"], "required": True}})
        shown = self.record.shown.copy()
        shown["gate"] = site_tasks.after(self.args["passed"], shown.get("gate", ()))
        self.ledger.save_host(replace(self.record, shown=shown))
        return {}
