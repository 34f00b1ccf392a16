"""Write and show the final report of a run or an audit."""

import contextlib
from pathlib import Path

from ansible.utils.display import Display

from ..module_utils._base.errors import Refusal
from ..plugin_utils._actions import ending, notify, origin
from ..plugin_utils._actions.action import Action, Result
from ..plugin_utils._reporting import folder, metrics, tables
from ..plugin_utils._rollout.state import Json


class ActionModule(Action):
    _requires_connection = False

    def act(self) -> Result:
        """Build the report of the run or the audit, write it to the report folder, and show it.

        After a run, it also posts the last notification and removes old reports. After an audit, it writes the metrics
        file.
        """
        is_audit = self.validate_argument_spec({"audit": {"type": "bool", "default": False}})[1]["audit"]
        report = ending.last_report(self, is_audit)
        with contextlib.suppress(Refusal):  # `folder.write` below reports the same refusal
            report["file"] = origin.short(str(self.report_dir() / f"{'audit' if is_audit else report['run']}.json"))
        as_text = tables.audit if is_audit else tables.outcomes
        if not is_audit:
            notify.post_ending(self, report)
        try:
            path = folder.write(report, self.report_dir())
        except (OSError, Refusal) as error:
            Display().display(as_text(report))
            return {"failed": True, "msg": f"Can't write the report: {error}. Check bi100_report_dir."}
        Display().display(as_text(report, [f"Report: {path}", f"Page:   {path.with_suffix('.html')}"]))
        if not is_audit:
            self._prune(path.parent, report["run"])
        elif problem := self._write_metrics(report):
            return {"failed": True, "msg": problem}
        return {"path": str(path), "failures": ending.failures(self, report)}

    def _prune(self, reports: Path, current_run: str) -> None:
        """Remove the reports beyond bi100_keep_reports. A failure is only a warning."""
        try:
            keep = self.read_settings("bi100_keep_reports")["bi100_keep_reports"]
            if keep is not None:
                folder.prune(reports, keep, current_run)
        except (OSError, Refusal) as error:
            Display().warning(f"Older reports weren't removed: {error}")

    def _write_metrics(self, report: Json) -> str:
        """Write bi100_metrics_file if it is set, and return what went wrong, if anything."""
        try:
            if file := self.read_settings("bi100_metrics_file")["bi100_metrics_file"]:
                metrics.write(report, Path(file).absolute())
        except (OSError, Refusal) as error:
            return f"Can't write the metrics: {error}. Check bi100_metrics_file."
        return ""
