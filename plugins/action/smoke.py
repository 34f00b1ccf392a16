from ..module_utils._base.names import MAINTENANCE, RESTART, RETURN, UNINSTALL
from ..plugin_utils._actions import site_tasks
from ..plugin_utils._actions.action import NodeAction, Result
from ..plugin_utils._rollout.state import Json


class ActionModule(NodeAction):
    def perform(self) -> Result:
        switches = {"gate": {"type": "bool"}, "old_server": {"type": "bool"}}
        given = self.validate_argument_spec({**switches, "settings": {"type": "raw"}, "target": {}})[1]
        if given["old_server"]:
            return self._old_server()
        return self._gate() if given["gate"] else self._light()

    def _old_server(self) -> Result:
        # After a killed run, the server may be the new release, which is yet to be judged.
        known = self.ledger.kept(self.host, "gate").get("answers")
        if known or self.record.error or self.record.survey.resumed or not self.record.serving:
            return {"skipped": True, "msg": "No old server needs to be asked."}
        return self.call()

    def _gate(self) -> Result:
        schedule = self.ledger.schedule()
        is_canary = schedule.is_canary(self.host)
        canaries = {} if is_canary else self._baselines(tuple(filter(schedule.is_canary, schedule.hosts)), "passed")
        peers = self._baselines(schedule.hosts or tuple(self.variables["ansible_play_hosts_all"]), "gate")
        result = self.call(is_canary=is_canary, canaries=canaries, peers=peers)
        baseline = result.pop("baseline", {})
        if not result.get("failed") and not result.get("skipped") and self._goes_on():
            self.ledger.keep(self.host, "passed", baseline)
            result["gate"].append(site_tasks.before("gate_tasks", self.settings["bi100_gate_tasks"]))
        return result

    def _goes_on(self) -> bool:
        return self.target() == "inventory" or (self.record.job == RESTART and not self.record.error)

    def _baselines(self, hosts: tuple[str, ...], topic: str) -> dict[str, Json]:
        """Of other hosts, one for each model. Those that already run the wanted release come first."""
        others = [str(host) for host in hosts if host != self.host]
        found: dict[str, tuple[str, Json]] = {}
        for host in sorted(others, key=lambda host: self.ledger.host(host).survey.pending):
            baseline = self.ledger.kept(host, topic)
            if baseline.get("answers"):
                found.setdefault(baseline["model"], (host, baseline))
        return dict(found.values())

    def _light(self) -> Result:
        """After a soak, what the gate found stays in the report, unless it fails now."""
        if self.record.job in (MAINTENANCE, RETURN, UNINSTALL) and not self.record.begun:
            return {"skipped": True, "msg": "This run has nothing to do with the node's server."}
        result = self.call()
        if self.record.begun and "gate" in result:
            failed = {each["name"]: each for each in result["gate"] if each["outcome"] == "failed"}
            result["gate"] = [failed.get(each["name"], each) for each in self.record.shown.get("gate", ())]
        return result
