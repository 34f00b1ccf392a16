"""Read a node's status and its record of earlier rollouts."""

from dataclasses import replace

from ..module_utils._base.vocabulary import Step
from ..plugin_utils._actions.action import NodeAction, Result


class ActionModule(NodeAction):
    step = Step.RECALL_PAST

    def act(self) -> Result:
        """Run as the host that the argument `host` names, if any. That is how hosts outside --limit are read."""
        if self.args.get("host"):
            self.host = str(self.args["host"])
            self.record = replace(self.ledger.host(self.host), job=self.record.job)
        return super().act()

    def perform(self) -> Result:
        self.record = replace(self.record, options=self.read_rollout_options())
        return self.call()
