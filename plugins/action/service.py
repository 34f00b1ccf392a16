"""Stop, start or restart a node's server."""

from ..module_utils._base.vocabulary import Step
from ..plugin_utils._actions.action import NodeAction, Result


class ActionModule(NodeAction):
    def act(self) -> Result:
        self.step = Step.STOP if self.args.get("state") == "stopped" else Step.START
        return super().act()
