from dataclasses import replace

from ..module_utils._balancers.base import Standing
from ..module_utils._balancers.kinds import KINDS
from ..module_utils._base.errors import Refusal
from ..plugin_utils._actions.action import NodeAction, Result
from ..plugin_utils._rollout import policy


class ActionModule(NodeAction):
    def perform(self) -> Result:
        kind = next((kind.name for kind in KINDS if self.settings[f"bi100_{kind.switch}"]), None)
        if not kind:
            raise Refusal(f"Set {' or '.join(f'bi100_{kind.switch}' for kind in KINDS)}.")
        self.step = self.step.replace("balancer", kind)
        # After a rollback to a node on which nothing served, the balancer's check has nothing to pass.
        result = self.call(kind=kind, should_be_up=self.record.serving)
        serving = set(result.pop("serving_servers", ()))
        if "balancer" in result:
            policy.check_floor(
                replace(self.record, standing=Standing(**result["balancer"])), self.ledger.schedule(), serving
            )
        return result
