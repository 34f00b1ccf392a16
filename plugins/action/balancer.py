from dataclasses import replace

from ..module_utils._balancers import kinds
from ..module_utils._balancers.base import Standing
from ..plugin_utils._actions.action import NodeAction, Result
from ..plugin_utils._rollout import policy


class ActionModule(NodeAction):
    def perform(self) -> Result:
        self.step = self.step.replace("balancer", kinds.chosen(self.settings.for_node()).name)
        # After a rollback to a node on which nothing served, the balancer's check has nothing to pass.
        result = self.call(should_be_up=self.record.serving)
        serving = set(result.pop("serving_servers", ()))
        if "balancer" in result:
            policy.check_floor(
                replace(self.record, standing=Standing(**result["balancer"])), self.ledger.schedule(), serving
            )
        return result
