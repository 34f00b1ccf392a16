from dataclasses import replace

from ..module_utils._balancers.base import Standing
from ..module_utils._balancers.kinds import KINDS
from ..module_utils._base.errors import Refusal
from ..plugin_utils._actions.action import NodeAction, Result, seat_of
from ..plugin_utils._rollout import policy


class ActionModule(NodeAction):
    def perform(self) -> Result:
        seat = seat_of(self.settings, self.host)
        if not seat:
            raise Refusal(f"Set {' or '.join(f'bi100_{kind.switch}' for kind in KINDS)}.")
        self.step = self.step.replace("balancer", seat.kind)
        result = self.call(kind=seat.kind, should_be_up=self.record.should_be_up)
        serving = result.pop("serving_servers", {})
        if "balancer" in result and self.args.get("state", "read") == "read":
            host = replace(self.record, standing=Standing(**result["balancer"]))
            self.ledger.save_serving(seat, serving)
            policy.check_floor(host, self.ledger.schedule(), serving)
            policy.check_returned(host)
        return result
