from dataclasses import replace

from ..module_utils._base.errors import Refusal
from ..module_utils._base.names import MAINTENANCE, RESTART, RETURN
from ..module_utils._gate import site, soak
from ..plugin_utils._actions import basis, task_files
from ..plugin_utils._actions.action import Result, instances_of
from ..plugin_utils._actions.selecting import SelectingAction
from ..plugin_utils._rollout import contests, hangs
from ..plugin_utils._rollout.state import HostRun
from ..plugin_utils._rollout.undo import Undoing

NO_BALANCER = (
    "A node without a balancer refuses requests from the stop of its server until the next one has loaded, and that "
    "one gets them before its gate. If there is a balancer, set bi100_haproxy_socket, bi100_nginx_upstream_file or "
    "bi100_drain_tasks."
)


class ActionModule(SelectingAction):
    def act(self) -> Result:
        job = self.args.pop("job", "") or ("rollback" if self.target() == "rollback" else "rollout")
        self.seen, self.record = self.record, HostRun(self.host, job, wishes=self.read_wishes())  # it starts here
        return super().act()

    def unreachable(self, message: str) -> Result:
        excuse = self.record.job in ("rollout", "rollback", RESTART) and self.excused()
        return excuse or super().unreachable(message)

    def _check_maintenance(self) -> None:
        if not self.settings["bi100_maintenance"]:
            self.record = replace(self.record, job=RETURN)
        elif not (self.settings["bi100_maintenance_reason"] or "").strip():
            raise Refusal("Say why the node is taken out: -e 'bi100_maintenance_reason=\"a new fan\"'.")
        elif self.variables["ansible_play_hosts_all"][1:] and not self.variables.get("ansible_limit"):
            raise Refusal("Name the nodes to stop with --limit. For the whole fleet, that is `--limit all`.")

    def perform(self) -> Result:
        if self.record.job == MAINTENANCE:
            self._check_maintenance()
        task_files.check_hooks(self)
        self._check_gate_settings()
        undoing = self.ledger.undoing() if self.record.job == "rollback" else Undoing()
        if undoing.refusal:
            raise Refusal(undoing.refusal)
        self.record = replace(self.record, spared=self.host in undoing.spared)
        if self.record.spared and not self.seen.past.touched:
            return {"serving": self.seen.serving}
        result = super().perform()
        self.ledger.keep(self.host, "gate", result.pop("for_gate", {}))
        held = result.pop("contests", [])
        found = [] if self.settings["bi100_probe_again"] else result.get("hung", [])
        hung = hangs.gather(self.report_dir(), self.ledger.run, self.host, found, forget=False)
        if "plan" in result:
            known = {**result["plan"]["basis"], "wanted": result.get("wanted")}
            launches = {name: basis.sealed(known.get(name), self.host) for name in ("running", "wanted")}
            result["plan"]["basis"] |= {**launches, "inputs": basis.inputs(self.settings, self.host)}
            result["plan"]["notes"] += undoing.note() + [
                f"{each['family']} kernels hung the {each['card']} of {each['node']}, and aren't probed on such cards "
                "until bi100_probe_again is set."
                for each in hung
                if not self.settings["bi100_probe_again"]
            ]
            if not self.settings["bi100_probe_again"]:
                will_probe = result["plan"]["restart"] and self.record.job == "rollout"
                result["plan"]["notes"] += contests.plan_notes(self.report_dir(), self.ledger.run, held, will_probe)
            if self.record.spared and not result["resumed"]:
                result["plan"].update(pending=False, restart=False, reasons=[])
            result["plan"]["notes"] += self._refused_requests(result)
        return {**result, "job": self.record.job}

    def _refused_requests(self, result: Result) -> list[str]:
        """Return a note if the run will stop a server from which nothing keeps requests away."""
        stops = result["plan"]["pending"] and (result["plan"]["restart"] or self.record.job == MAINTENANCE)
        has_balancer = instances_of(self.settings) or self.settings["bi100_drain_tasks"]
        return [NO_BALANCER] if stops and result.get("serving") and not has_balancer else []

    def _check_gate_settings(self) -> None:
        settings = self.settings
        site.read(settings["bi100_gate_prompts"])
        watched = bool(settings["bi100_haproxy_socket"] and settings["bi100_soak"])
        soak.check(settings["bi100_canary_weights"], settings["bi100_soak_min_requests"], watched)
        for name in ("bi100_gate_tasks", "bi100_soak_tasks"):
            task_files.check(self, name)
