from ..plugin_utils._actions.action import Result
from ..plugin_utils._actions.selecting import SelectingAction
from ..plugin_utils._rollout import hangs
from ..plugin_utils._rollout.state import HostRun


class ActionModule(SelectingAction):
    def act(self) -> Result:
        self.record = HostRun(self.host)  # a plan is the start of a host's story
        return super().act()

    def perform(self) -> Result:
        result = super().perform()
        self.ledger.keep(self.host, "gate", result.pop("for_gate", {}))
        found = [] if self.settings["bi100_probe_again"] else result.get("hung", [])
        hung = hangs.gather(self.report_dir(), self.ledger.run, self.host, found, forget=False)
        if "plan" in result and not self.settings["bi100_probe_again"]:
            result["plan"]["notes"] += [
                f"{each['family']} kernels hung the {each['card']} of {each['node']}, and aren't probed on such cards "
                "until bi100_probe_again is set."
                for each in hung
            ]
        return result
