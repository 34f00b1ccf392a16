from ansible.utils.display import Display

from ..module_utils.errors import Refusal
from ..plugin_utils import report, tables
from ..plugin_utils.action import Action, Result


class ActionModule(Action):
    _requires_connection = False

    def act(self) -> Result:
        found = self.report()
        Display().display(tables.outcomes(found))
        try:
            path = report.write(found, self.report_dir())
        except (OSError, Refusal) as error:
            return {"failed": True, "msg": f"Can't write the report: {error}. Check bi100_report_dir."}
        Display().display(f"Report: {path}")
        failures = {each["node"]: f"{each['outcome']}: {each['message']}" for each in found["attention"]}
        if found["halted"] and not failures:
            failures = {
                name: found["halted"] for name, node in found["nodes"].items() if node["outcome"] == "not_reached"
            }
        return {"path": str(path), "failures": failures or ({self.host: found["halted"]} if found["halted"] else {})}
