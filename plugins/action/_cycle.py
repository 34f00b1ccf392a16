"""Make one call of a node's cycle: choose its steps, send what they need, and enter the result of each."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..module_utils._base.errors import Failure, Refusal
from ..module_utils._base.past import Stamp
from ..module_utils._base.vocabulary import STEPS_WITH_A_GOAL, ErrorCode, Goal, Step
from ..plugin_utils._actions import gating, moves, replaying, site_tasks, task_files
from ..plugin_utils._actions.action import Result, instances_of
from ..plugin_utils._actions.probing import ProbingAction
from ..plugin_utils._actions.selecting import SelectingAction
from ..plugin_utils._rollout import contests, cycle, hangs, holder, policy, undo
from ..plugin_utils._rollout.cycle import Call
from ..plugin_utils._rollout.state import HostRun, Json


def _skipped_result(why: str) -> Result:
    return {"skipped": True, "msg": why}


class ActionModule(SelectingAction, ProbingAction):
    """Runs one `Call` of the cycle on a node."""

    def act(self) -> Result:
        """Make the steps of the call that the task names, or skip the task if this node needs none of them."""
        spec = {"call": {"choices": list(Call), "required": True}, "passed": {"choices": ["gate_tasks", "soak_tasks"]}}
        self.kind = Call(self.validate_argument_spec(spec)[1]["call"])
        self.steps = cycle.steps_of(self.kind, self.record, halted=bool(self.ledger.halted()))
        if not self.steps:
            return _skipped_result("This run has nothing to do here.")
        self.step = self.steps[0]
        self.changed = False
        result = super().act()
        return {**result, **self._keys_for_task_files(result), "changed": self.changed}

    def _keys_for_task_files(self, result: Result) -> Json:
        """Return the keys by which the task files choose their next tasks."""
        host = self.record
        return {
            "restarts": cycle.restarts(host),
            "ends_stopped": cycle.ends_stopped(host),
            "measures": host.traits.measures and not host.error,
            "turns": [goal.value for goal in cycle.turns(host)],
            "replays": not result.get("failed") and replaying.applies(self),
            "shares_an_install": bool(self.kind is Call.NOTE_DRAIN and policy.siblings(host, self.batch())),
            "recovers": bool(host.error),
            "arrived": host.arrived,
        }

    def goal(self) -> Goal:
        return self.record.goal if self.step in STEPS_WITH_A_GOAL else Goal.INVENTORY

    def perform(self) -> Result:
        """Make the call: through its handler if it has one, and otherwise by sending its steps to the node."""
        handlers: dict[Call, Callable[[], Result]] = {
            Call.LOCK: self._lock,
            Call.NOTE_DRAIN: self._note_drain,
            Call.QUIESCE: self._quiesce,
            Call.CHANGE: self._change,
            Call.GATE: lambda: self._run_steps(self.steps, **gating.fleet(self)),
            Call.CHECK_LOCK: self._check_lock,
            Call.NOTE_WEIGHTS: self._note_weights,
            Call.BEGIN_RETURN: self._begin_return,
            # In a rollout no remote call is needed, since the later call `done` clears the stored states.
            Call.END_RETURN: lambda: {} if self.record.locked else self._run_steps(self.steps),
            Call.DONE: self._done,
            Call.FINISH: self._finish,
        }
        return handlers[self.kind]() if self.kind in handlers else self._run_steps(self.steps)

    def _run_steps(self, steps: Sequence[Step], **more: object) -> Result:
        """Run the steps in one remote call, and return the result of the last one that ran.

        The earlier results are entered in the ledger here. The last is left for the caller to enter.
        """
        self.step = steps[0]
        answer = self.call_with({"steps": [step.value for step in steps], "target": self.record.goal.value}, **more)
        if "step_results" not in answer:  # the module crashed
            return answer
        *earlier, last = answer["step_results"]
        # The node reports only durations, so each step's end is worked out backwards from now.
        finished = time.time() - sum(result["seconds"] for result in answer["step_results"])
        for result in earlier:
            finished += result["seconds"]
            self.enter(self._process_result(result), max(finished, self.started))
        return self._process_result(last)

    def _process_result(self, result: Result) -> Result:
        """Set `self.step` to the result's step, and store what other nodes need from a probe or a gate."""
        self.step = Step(result.pop("step"))
        if result.get("changed"):
            self.changed = True
        match self.step:
            case Step.PROBE:
                return self.collect_probe_findings(result)
            case Step.GATE:
                return gating.process_gate_result(self, result)
            case Step.SMOKE:
                return gating.process_smoke_result(self, result)
        return result

    def _lock(self) -> Result:
        """Take the run's lock on the node, and halt the run if that fails.

        Another run's lock is taken over if that run has ended, or with bi100_unlock.
        """
        host = self.record
        if self.settings["bi100_plan"] and not self.ledger.schedule().hosts:
            raise Refusal("bi100_plan needs site.yml, which plans the whole fleet first.")
        if host.error or host.in_maintenance:
            return _skipped_result("The plan left this node out.")
        lock = host.survey.lock
        may_take_over = lock and (self.settings["bi100_unlock"] or holder.has_ended(lock))
        result = self._run_steps(
            self.steps,
            holder=vars(holder.this_run(self.ledger.run)),
            stale=lock.run if lock and may_take_over else "",
            stamp=vars(self._stamp()) if undo.changes_release(host) else None,
            pending=host.survey.pending,
            engine_answers=host.survey.engine_answers,
        )
        if result.get("failed"):
            code = ErrorCode(result.get("code", ErrorCode.FAILED))
            self.ledger.halt(f"{self.host}: {result['msg']}", code)
        return result

    def _stamp(self) -> Stamp:
        """Return the rollout for the node to record: one that it missed, one that is resumed, or this run."""
        schedule = self.ledger.schedule()
        wanted = self.record.survey.wanted
        if missed := schedule.caught_up.get(self.host):
            return Stamp(missed.rollout, missed.time, wanted)
        return Stamp(schedule.rollout or self.ledger.run, self.ledger.started, wanted)

    def _note_drain(self) -> Result:
        """Have the node store its present state in the balancer, before the drain changes that."""
        host = self.record
        if not host.planned:
            task_files.check(self, "bi100_drain_tasks")
        noted_by_this_run = host.past.stood is None
        result = self._run_steps(
            self.steps,
            balancer_now=host.standing.states if host.standing else {},
            afresh=noted_by_this_run and bool(self.ledger.kept(self.host, "take-out").get("stale")),
            changes_release=undo.changes_release(host),
        )
        if not result.get("failed"):
            moves.announce(self)
        return result

    def _quiesce(self) -> Result:
        """Wait for the node's requests to end, and ask the old server for its answers if the gate needs them."""
        drains = self.ledger.kept(self.host, "drains")
        ours = [drains[name] for name in map(str, instances_of(self.settings)) if name in drains]
        has_drain_tasks = bool(self.settings["bi100_drain_tasks"])
        balancers_saw_all_requests = bool(ours) and all(drain["sees_all"] for drain in ours) and not has_drain_tasks
        return self._run_steps(
            self.steps if gating.needs_old_answers(self) else [Step.IDLE],
            spent=max((drain["seconds"] for drain in ours), default=0),
            connections=not balancers_saw_all_requests,
            drained=bool(ours) or has_drain_tasks,
            is_canary=gating.is_canary(self),
        )

    def _change(self) -> Result:
        """Stop, patch, probe and start.

        The first node with a given setup probes under a lock, while the others wait. It starts its server in a second
        call, so that they needn't wait for the model to load.
        """
        if Step.PROBE in self.steps and self.record.survey.needs_probe:
            probed = self.probe_if_first(lambda: self._perform_steps_up_to(Step.PROBE))
            if probed and probed.get("failed"):
                return probed
            if probed:
                self.enter(probed, time.time())
                return self._run_steps([Step.START])
        return self._perform_steps_up_to(self.steps[-1])

    def _perform_steps_up_to(self, last: Step) -> Result:
        """Make the call's steps as far as `last`, with the patches if one of them needs those."""

        def go_on(**more: object) -> Result:
            """Run the steps from the present one. After an upload of large files, that repeats the patch step."""
            steps = self.steps[self.steps.index(self.step) : self.steps.index(last) + 1]
            probe_arguments = self.probe_arguments() if Step.PROBE in steps else {}
            return self._run_steps(steps, **more, **probe_arguments)

        selects = Step.PATCH in self.steps and self.record.goal is Goal.INVENTORY
        return self.with_patches(go_on) if selects else go_on()

    def _check_lock(self) -> Result:
        """Check that the run still has its lock, and enter that the site's own tasks have passed, if they have."""
        result = self._run_steps(self.steps)
        if passed := self.args.get("passed"):
            gate = site_tasks.after(passed, self.record.report.get("gate", ()))
            if not self.record.error:
                self.record = replace(self.record, report=self.record.report | {"gate": gate})
        return result

    def _note_weights(self) -> Result:
        """Have the node store the balancers' usual weights, unless it has these already."""
        weights = self.ledger.kept(self.host, "weights")
        if not self.record.locked or weights == self.ledger.kept(self.host, "weights on the node"):
            return _skipped_result("The node has noted what it should.")
        self.ledger.keep(self.host, "weights on the node", weights)
        return self._run_steps(self.steps, weights=weights)

    def _begin_return(self) -> Result:
        """Return the balancer states to restore, and announce the move. Fail if a server on the same install failed.

        A rollout knows the states from its own drain, which saves a remote call.
        """
        host = self.record
        policy.check_siblings(host, self._wave())
        result = {"balancer_before": host.states_before_drain} if host.locked else self._run_steps(self.steps)
        if not result.get("failed"):
            moves.announce(self, result["balancer_before"] or {})
        return result

    def _done(self) -> Result:
        policy.check_siblings(self.record, self._wave())
        return self._run_steps(self.steps, marker=self.ledger.kept(self.host, "marker"))

    def _wave(self) -> list[HostRun]:
        return self.batch() if self.record.locked else []

    def _finish(self) -> Result:
        """Run the last steps, then fail if the node's balancer state is wrong. Such a node isn't uninstalled."""
        balancer_problem = policy.astray_in_the_balancer(self.record)
        steps = [step for step in self.steps if not (balancer_problem and step is Step.UNINSTALL)]
        hung = hangs.gather(self.report_dir(), self.ledger.run, self.host, of_node=(), forget=False)
        fleet_contests = contests.gather(self.report_dir(), self.ledger.run, of_node=(), forget=False)
        result = self._run_steps(steps, hung=hung, contests=fleet_contests)
        if balancer_problem and not result.get("failed"):
            self.enter(result, time.time())
            self.step = Step.READ_BALANCER
            raise Failure(balancer_problem)
        return result
