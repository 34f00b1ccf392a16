import time

from ..module_utils._balancers import haproxy
from ..module_utils._base.errors import Failure
from ..plugin_utils._actions.action import NodeAction, Result


class ActionModule(NodeAction):
    def perform(self) -> Result:
        # After a rollback to a node on which nothing served, HAProxy's check has nothing to pass.
        result = self.call(should_be_up=self.record.get("serving", False))
        serving = set(result.pop("serving_servers", ()))
        if self.args.get("state", "read") == "read" and self.record.get("locked") and not self.record.get("begun"):
            self._check_floor(serving, result)
        return result

    def call(self, **more: object) -> Result:
        """A socket on the controller needs no module, which saves three of a wave's eleven round trips."""
        if self._connection.transport != "local" or self._connection.become:
            return super().call(**more)
        given = self.validate_argument_spec({**haproxy.OPTIONS, "settings": {"type": "dict"}, "target": {}})[1]
        settings, started = {**self.settings.for_node(), "name": self.host, **more}, time.monotonic()
        result = haproxy.bring(settings, given["state"], given["to"], bool(self._task.check_mode))
        return {**result, "seconds": round(time.monotonic() - started, 3)}

    def _check_floor(self, serving: set[str], result: Result) -> None:
        """Nodes may have gone down since the plan."""
        schedule = self.ledger.schedule()
        if schedule.get("floor") and result.get("balancer", {}).get("up"):
            wave = next(wave for wave in schedule["waves"] if self.host in wave)
            left = sum(server in serving for name, server in schedule["servers"].items() if name not in wave)
            if left < schedule["floor"]:
                raise Failure(
                    f"This wave would leave {left} nodes serving, under bi100_min_serving ({schedule['floor']})."
                )
