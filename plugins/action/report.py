import contextlib
from pathlib import Path

from ansible.utils.display import Display

from ..module_utils._base.errors import Refusal
from ..plugin_utils._actions import notify, origin
from ..plugin_utils._actions.action import Action, Result, is_brief
from ..plugin_utils._reporting import audit, folder, metrics, tables
from ..plugin_utils._rollout.state import Json, some


class ActionModule(Action):
    _requires_connection = False

    def act(self) -> Result:
        auditing = self.validate_argument_spec({"audit": {"type": "bool", "default": False}})[1]["audit"]
        schedule = self.ledger.schedule()
        missed = [name for wave in schedule.waves for name in wave if not self.ledger.host(name).begun]
        if schedule.go and missed:
            self.ledger.halt(f"The run never came to {some(missed)}.")
        found = self.report()
        with contextlib.suppress(Refusal):  # writing says so
            found["file"] = origin.short(str(self.report_dir() / f"{'audit' if auditing else found['run']}.json"))
        found = audit.judge(found) if auditing else found
        Display().display(tables.audit(found) if auditing else tables.outcomes(found, is_brief()))
        if not auditing:
            notify.ended(self, found)
        try:
            path = folder.write(found, self.report_dir())
        except (OSError, Refusal) as error:
            return {"failed": True, "msg": f"Can't write the report: {error}. Check bi100_report_dir."}
        Display().display(f"Report: {path}\nPage:   {path.with_suffix('.html')}")
        try:
            keep = self.read_settings("bi100_keep_reports")["bi100_keep_reports"]
            if keep is not None and not auditing:
                folder.prune(path.parent, keep, found["run"])
        except (OSError, Refusal) as error:
            Display().warning(f"Older reports weren't removed: {error}")
        try:
            if auditing and (file := self.read_settings("bi100_metrics_file")["bi100_metrics_file"]):
                metrics.write(found, Path(file).absolute())
        except (OSError, Refusal) as error:
            return {"failed": True, "msg": f"Can't write the metrics: {error}. Check bi100_metrics_file."}
        return {"path": str(path), "failures": self._failures(found)}

    def _failures(self, found: Json) -> dict[str, str]:
        """A playbook goes on with the other hosts. After maintenance.yml it may reboot them, so none may serve."""
        failures = {each["node"]: f"{each['outcome']}: {each['message']}" for each in found["attention"]}
        if not found["halted"] or (failures and not self.record.traits.ends_stopped):
            return failures
        missed = [name for name, node in found["nodes"].items() if node["outcome"] == "not_reached"]
        return {**dict.fromkeys(missed, found["halted"]), **failures} or {self.host: found["halted"]}
