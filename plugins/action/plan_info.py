"""Plan one node: check its settings, and ask it what the job would change."""

import time
from dataclasses import replace

from ..module_utils._base.errors import Refusal
from ..module_utils._base.jobs import Rollout
from ..module_utils._base.vocabulary import Goal, Job, Step
from ..module_utils._gate import acceptance, site, soak
from ..plugin_utils._actions import basis, comparing, readings, replaying, task_files, weights
from ..plugin_utils._actions.action import Result, instances_of
from ..plugin_utils._actions.selecting import SelectingAction
from ..plugin_utils._inputs.ansible_internals import command_line_options
from ..plugin_utils._patches import catalog
from ..plugin_utils._rollout import contests, hangs, holder
from ..plugin_utils._rollout.state import HostRun
from ..plugin_utils._rollout.undo import Undoing

NO_BALANCER = (
    "A node without a balancer refuses requests from the stop of its server until the next one has loaded, and that "
    "one gets them before its gate. If there is a balancer, set bi100_haproxy_socket, bi100_nginx_upstream_file or "
    "bi100_drain_tasks."
)
_JOB_FOR_A_TARGET = {Goal.ROLLBACK: Job.ROLLBACK}
_JOB_FOR_A_RETURN = {Job.MAINTENANCE: Job.RETURN}  # with bi100_maintenance=false


class ActionModule(SelectingAction):
    step = Step.PLAN

    def act(self) -> Result:
        """Begin a new record of this host's run, and then plan it."""
        job = Job(self.args.pop("job", "") or _JOB_FOR_A_TARGET.get(super().goal(), Job.ROLLOUT))
        self.earlier_record = self.record
        self.record = HostRun(self.host, job, options=self.read_rollout_options())  # replaces any earlier record
        for topic in ("seats", "absence", "weights", "traffic"):  # one playbook may hold several runs
            self.ledger.keep(self.host, topic, {})
        return super().act()

    def goal(self) -> Goal:
        """Return the release to plan for. A comparison plans for its candidate, the inventory's release."""
        if self.record.traits.compares:
            return Goal.INVENTORY
        return super().goal() if "target" in self.args and not self.record.spared else self.record.goal

    def call(self, **more: object) -> Result:
        given = {"target": self.goal().value}
        if not self.record.spared:
            given.update(self.args)
        lines = catalog.setting_lines(self.settings["bi100_patch_dirs"])
        secret_settings = [line.setting for line in lines if self.settings.is_secret(line.setting)]
        return self.call_with(given, setting_lines=lines, secret_settings=secret_settings, **more)

    def perform(self) -> Result:
        """Check the settings, and ask the node what this job would change on it.

        A host is `spared` if a rollback skips it, because the rollout to undo didn't change it. The host's baseline,
        and what later steps need of its settings, are stored in the ledger.
        """
        if not self.settings["bi100_maintenance"]:
            self.record = replace(self.record, job=_JOB_FOR_A_RETURN.get(self.record.job, self.record.job))
        readings.announce(self)
        self._check_the_hosts()
        self._check_the_settings()
        workload = comparing.check_settings(self) if self.record.traits.compares else None
        if self.record.traits.rollout in (Rollout.OWN, Rollout.CATCHES_UP):
            replaying.prepare(self)
        if self.record.traits.ends_stopped:
            self._note_the_reason()
        undoing = self.ledger.undoing() if self.record.traits.chooses_rollout else Undoing()
        if undoing.refusal:
            raise Refusal(undoing.refusal)
        self.record = replace(self.record, spared=self.host in undoing.spared)
        if self.record.spared and not self.earlier_record.past.touched:
            return {"serving": self.earlier_record.serving, "taken_out": self.earlier_record.taken_out}
        result = super().perform()
        self.ledger.keep(self.host, "gate", result.pop("for_gate", {}))
        notes = [*undoing.note(), *self._gather_hangs(result), *self._gather_contests(result)]
        if "takes" in result:
            notes += comparing.plan(self, workload, result.pop("takes"))
        if "plan" in result:
            self._finish_plan(result, notes)
        return {**result, "job": self.record.job.value}

    def _check_the_hosts(self) -> None:
        """Refuse a choice of hosts that the job can't take, or that nobody meant."""
        traits = self.record.traits
        several = len(self.variables["ansible_play_hosts_all"]) > 1
        if command_line_options().get("subset") == "":
            raise Refusal("--limit is empty, as from a variable that is not set, and Ansible would take every host.")
        if several and traits.measures:
            raise Refusal("A benchmark takes one node out of service. Name it with --limit.")
        if several and traits.compares:
            raise Refusal("A comparison takes one node out of service. Name it with --limit.")
        if several and traits.ends_stopped and not self.variables.get("ansible_limit"):
            raise Refusal("Name the nodes to stop with --limit. For the whole fleet, that is `--limit all`.")

    def _check_the_settings(self) -> None:
        """Refuse bad settings that would otherwise only show after the drain."""
        settings = self.settings
        task_files.check_hooks(self)
        site.read(settings["bi100_gate_prompts"])
        acceptance.check(settings["bi100_accept"])
        watched = bool(settings["bi100_haproxy_socket"] and settings["bi100_soak"])
        soak.check(settings["bi100_canary_weights"], settings["bi100_soak_min_requests"], watched)
        for name in ("bi100_gate_tasks", "bi100_soak_tasks"):
            task_files.check(self, name)

    def _note_the_reason(self) -> None:
        """Store the maintenance's reason, user and time in the ledger. Refuse a maintenance without a reason."""
        reason = self.settings["bi100_maintenance_reason"]
        if not (reason or "").strip():
            raise Refusal("Say why the node is taken out: -e 'bi100_maintenance_reason=\"a new fan\"'.")
        user = holder.this_run(self.ledger.run).user
        self.ledger.keep(self.host, "marker", {"reason": reason, "user": user, "time": round(time.time())})

    def _gather_hangs(self, result: Result) -> list[str]:
        """Add the hangs that the node knows of to the fleet's, and return a note on each of those."""
        if self.settings["bi100_probe_again"]:
            return []
        hung = hangs.gather(self.report_dir(), self.ledger.run, self.host, result.get("hung", []), forget=False)
        return [
            f"{hang['family']} kernels hung the {hang['card']} of {hang['node']}, and aren't probed on such cards "
            "until bi100_probe_again is set."
            for hang in hung
        ]

    def _gather_contests(self, result: Result) -> list[str]:
        """Add the node's kernel contests to the fleet's. Return a note if it will adopt another node's winners."""
        noted = result.pop("fleet_contests", [])
        own = result.pop("contests", [])
        if self.settings["bi100_probe_again"]:
            return []
        contests.gather(self.report_dir(), self.ledger.run, noted, forget=False)
        return contests.plan_notes(self.report_dir(), self.ledger.run, own, will_probe=bool(result.get("needs_probe")))

    def _finish_plan(self, result: Result, notes: list[str]) -> None:
        """Complete the node's plan in place, with what only the controller knows.

        It adds the notes, and hashes of the launches and settings, by which a later run checks that a reviewed plan
        still holds. It cancels the plan of a node that a rollback skips. It also stores in the ledger the usual weights
        that an interrupted soak didn't restore.
        """
        plan = result["plan"]
        known = {**plan["basis"], "wanted": result.get("wanted")}
        launches = {name: basis.salted_hash(known.get(name), self.host) for name in ("running", "wanted")}
        plan["basis"] |= {**launches, "inputs": basis.inputs(self.settings, self.host)}
        if self.record.spared and not result["resumed"]:
            plan.update(pending=False, restart=False, reasons=[])
        stops = plan["pending"] and (plan["restart"] or self.record.traits.ends_stopped)
        has_balancer = instances_of(self.settings) or self.settings["bi100_drain_tasks"]
        plan["notes"] += notes
        if stops and result["serving"] and not has_balancer:
            plan["notes"].append(NO_BALANCER)
        result["soak_stages"] = len(self.settings["bi100_canary_weights"]) or 1
        result["usual_weights"] = weights.recall(self, result["usual_weights"])
