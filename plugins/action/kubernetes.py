"""Roll out a change to a Kubernetes Deployment."""

import time
from pathlib import Path

import yaml
from ansible.utils.display import Display

from ..module_utils._base import disk, redact
from ..module_utils._base.errors import Refusal
from ..module_utils._base.settings import fill
from ..module_utils._base.text import first_few
from ..module_utils._base.vocabulary import ErrorCode
from ..module_utils._gate import acceptance
from ..plugin_utils._actions import live, notify
from ..plugin_utils._actions.action import SEE_THE_REPORT, Action, Result
from ..plugin_utils._kubernetes import overlay
from ..plugin_utils._kubernetes.run import Run
from ..plugin_utils._kubernetes.settings import ClusterSettings
from ..plugin_utils._patches import program
from ..plugin_utils._reporting import review, tables, wording
from ..plugin_utils._rollout import holder
from ..plugin_utils._rollout.state import Error, Schedule

_SAY_EVERY = 10  # seconds


class ActionModule(Action):
    _requires_connection = False

    def act(self) -> Result:
        """Roll the Deployment, or only write the change as a patch file if the settings ask for that."""
        self.validate_argument_spec({"settings": {"type": "dict"}})
        try:
            given = self.read_settings()
            for complaint in given.unknown_names():
                if given["bi100_strict"]:
                    raise Refusal(f"{complaint} Fix or remove that, or set bi100_strict=false.")
                Display().warning(complaint)
            settings = fill(ClusterSettings, given.for_node())
            acceptance.check(settings.accept)
            if settings.kubernetes_manifest or settings.kubernetes_patch_file:
                return self._write_patch(settings)
        except (Refusal, OSError) as error:
            return {"failed": True, "msg": f"{str(error).rstrip('.')}. Nothing was changed."}
        self._started_at = time.monotonic()
        self._last_line_at = self._started_at
        this_run = holder.this_run(self.ledger.run)
        check_mode = bool(self._task.check_mode)
        self._watched = check_mode  # true once the live report is started; check mode never starts one
        run = Run(settings, this_run, check_mode, lambda: program.build(given), self._say, self._show_plan)
        self._run = run
        run.perform()
        self._enter_in_ledger(run)
        return self._result(run)

    def _write_patch(self, settings: ClusterSettings) -> Result:
        """Write the change as a patch file, and leave the cluster alone."""
        settings.check()
        path = Path(str(settings.kubernetes_patch_file))
        patch = overlay.make(settings)
        new = patch.text
        old = overlay.present(path)
        if new != old and not self._task.check_mode:
            disk.save(path.absolute(), new.encode(), 0o644)
        diff = {"diff": {"before": old, "after": new, "after_header": str(path)}} if self._task.diff else {}
        message = "\n".join([f"The patch is in {path}. Its first lines say how to list it.", *patch.notes])
        return {"changed": new != old, "msg": message, **diff}

    def _say(self, text: str) -> None:
        """Show a line of progress and update the live report, unless that was done a moment ago."""
        if (now := time.monotonic()) - self._last_line_at >= _SAY_EVERY:
            self._last_line_at = now
            line = " ".join(redact.text(text, self._run.secrets).split())
            Display().display(f"[{wording.duration(round(now - self._started_at))}] {line}")
            if self._watched:
                self._enter_in_ledger(self._run)

    def _enter_in_ledger(self, run: Run) -> None:
        """Enter the pods and their waves in the ledger, from which the report is made."""
        schedule = Schedule(tuple(run.nodes), tuple(map(tuple, run.waves)), pods=run.nodes)
        self.ledger.begin(schedule, Error(ErrorCode.FAILED, run.halted) if run.halted else None)

    def _show_plan(self, run: Run) -> None:
        """Show the plan, begin the live report, and announce the rollout."""
        self._enter_in_ledger(run)
        report = self.report()
        groups = []
        for names, lines in review.groups(report):
            indented = [f"  {line}" for line in lines]
            groups.append([f"{first_few(names)}:", *indented])
        Display().display(tables.paragraphs(*groups, [*wording.notes(report["nodes"]), *run.notes]))
        if not self._watched:
            try:
                live.watch(self)
            except OSError as error:
                raise Refusal(f"Can't write the report: {error}. Check bi100_report_dir.") from None
            self._watched = True
        notify.post_once(self, notify.STARTED, report)

    def _result(self, run: Run) -> Result:
        """Return the task's result for a finished run, with a masked diff of the Deployment under --diff."""
        troubles = [f"{name}: {node['message']}" for name, node in run.nodes.items() if node["code"]]
        result: Result = {"changed": run.changed, "pods": list(run.nodes)}
        if troubles:
            message = SEE_THE_REPORT if self.leaves_causes_to_the_report() else "\n".join(troubles)
            result |= {"failed": True, "msg": message}
        if self._task.diff and run.plan:
            result["diff"] = {
                "before": yaml.safe_dump(redact.deep(run.plan.old, run.secrets)),
                "after": yaml.safe_dump(redact.deep(run.plan.new, run.secrets)),
                "before_header": run.name,
                "after_header": run.name,
            }
        return result
