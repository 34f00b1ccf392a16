"""One run against a cluster, from reading the Deployment to the entries of the report."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ...module_utils._base import redact
from ...module_utils._base.errors import Failure
from .._rollout.holder import LockOwner
from .._rollout.state import Json, NodeReport
from . import image, journal, plan, records, strategy
from . import spec as specs
from .journal import Journal, Stage
from .kubectl import Kubectl
from .plan import DeploymentPlan
from .proof import Prover
from .rolling import Rolling, Unproved
from .settings import ClusterSettings
from .view import Pod, View, read_view, settled_view

_STATUS_LAG = 5  # seconds that a pod's status may take to show a dead server, after its probe has failed
_LONGEST_PROBE = 120  # the most seconds that we wait for that readiness probe to fail
_UNCHECKED = "Check mode starts no pod, so it hasn't checked that the image is baked."


def _notes_on_resuming(unfinished: Journal, superseded: bool, can_finish: bool) -> list[str]:
    """Return the notes that say what this run does about a rollout that was cut short."""
    if superseded:
        does = "ends"
    elif can_finish:
        does = "finishes"
    else:
        does = "first takes back"
    earlier_run = unfinished.holder.run if unfinished.holder else None
    notes = [f"This run {does} the rollout {earlier_run}, which was cut short."]
    if unfinished.reason:
        notes.append(f"That rollout was going back: {unfinished.reason.splitlines()[0]}")
    return notes


@dataclass
class Run:
    """One run of the playbook against a cluster, and what its report will hold."""

    settings: ClusterSettings
    me: LockOwner
    check_mode: bool
    program: Callable[[], bytes]  # builds the program `bi100`, to send to an old pod that lacks it
    say: Callable[[str], None]
    announce: Callable[[Run], None]  # shows the plan, once it is made
    nodes: dict[str, NodeReport] = field(default_factory=dict)
    waves: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)
    halted: str = ""
    plan: DeploymentPlan | None = None
    rolling: Rolling | None = None

    @property
    def name(self) -> str:
        return f"deployment/{self.settings.kubernetes_deployment or '?'}"

    @property
    def changed(self) -> bool:
        """Whether the run has changed the Deployment, or in check mode, would."""
        would_change = self.check_mode and self.waves and not self.halted
        return bool(would_change or (self.rolling and self.rolling.changed))

    def perform(self) -> None:
        """Do the whole run. A failure is not raised, but entered in `halted` and `nodes`."""
        try:
            self.settings.check()
            self._perform(self._open())
        except Failure as failure:
            self.halted = redact.text(str(failure), self.secrets)
            if not self.changed:
                self.halted += " Nothing was changed."
                self._forget_pods()
            pods = {name: node for name, node in self.nodes.items() if name != self.name}
            self.nodes = {self.name: records.whole(self.halted, refused=not self.changed), **pods}
        self.nodes = records.noting(self.nodes, self.notes)

    def _forget_pods(self) -> None:
        self.nodes = {}
        self.waves = []

    def _open(self) -> Rolling:
        """Read the Deployment and its journal, and refuse if this run may not work on it."""
        kubectl = Kubectl(self.settings, self.me)
        name = str(self.settings.kubernetes_deployment)
        server = specs.server(kubectl.deployment(name)["spec"], self.settings.kubernetes_container)
        self.secrets = specs.secrets(server)
        view = settled_view(kubectl, name, server["name"])
        plan.check_access(kubectl)
        stored_journal = journal.read(view.deployment)
        plan.check_holder(stored_journal, self.settings.unlock)
        prover = Prover(kubectl, server["name"])
        self.rolling = Rolling(kubectl, self.settings, self.me, self.say, view, stored_journal, prover)
        return self.rolling

    def _perform(self, rolling: Rolling) -> None:
        """Deal with an unfinished rollout, make the plan, and carry it out."""
        if rolling.journal.stage is not Stage.DONE:
            if self._resume(rolling):
                return
            self._open_again(rolling)
        view = rolling.view
        plan.check_spec(view.spec, self.settings)
        planned = plan.make(rolling.kubectl, view, view.spec, self.settings)
        self.plan = planned
        plan.check_cluster(view, planned, self.settings)
        if self.settings.kubernetes_uninstall:
            self._remove(rolling, planned)
            return
        if not planned.replaces_pods:
            self._keep(rolling, planned)
            return
        self._report_planned_pods(view, planned)
        if not image.checked_here(self.settings):
            if self.check_mode:
                self.notes.append(_UNCHECKED)
            else:
                image.check_in_cluster(rolling.kubectl, view.deployment, self.settings, self.say)
        self.announce(self)
        if not self.check_mode:
            rolling.begin(planned, self._old_pod_answers(rolling, planned, view.pods))
            self._roll(rolling, planned)

    def _open_again(self, rolling: Rolling) -> None:
        """Read the Deployment again after ending an earlier rollout, and refuse if another run has taken it.

        The journal is also the lock, so the lock is free between the end of one rollout and the start of the next.
        """
        rolling.view = settled_view(rolling.kubectl, str(self.settings.kubernetes_deployment), rolling.prover.container)
        plan.check_holder(journal.read(rolling.view.deployment), unlock=False)

    def _report_planned_pods(self, view: View, planned: DeploymentPlan) -> None:
        """Enter the present pods as waiting. Kubernetes chooses which pod goes first, so the plan has one wave."""
        names = [pod.name for pod in view.pods] or [self.name]
        self.nodes = {name: records.waiting(planned) for name in names}
        self.waves = [names]

    def _resume(self, rolling: Rolling) -> bool:
        """Finish, end or take back a rollout that was cut short. Return whether that was all of this run's work."""
        unfinished = rolling.journal
        view = rolling.view
        superseded = not unfinished.describes(view.deployment)
        if not superseded:
            old = {**view.spec, **unfinished.old}
        elif view.spec.get("minReadySeconds") == strategy.HOLD:
            old = {**view.spec, **specs.pacing(unfinished.old)}
        else:
            old = view.spec
        planned = plan.make(rolling.kubectl, view, old, self.settings)
        self.plan = planned
        was_going_forward = not superseded and unfinished.stage is not Stage.BACK
        can_finish = was_going_forward and planned.new["template"] == view.spec["template"]
        self.notes += _notes_on_resuming(unfinished, superseded, can_finish)
        self._report_planned_pods(view, planned)
        self.announce(self)
        if self.check_mode:
            return True
        if can_finish:
            old_pods = [pod for pod in view.pods if not pod.current]
            # Answers that were too large for the journal must be asked for again.
            peers = unfinished.peers or self._old_pod_answers(rolling, planned, old_pods)
            rolling.write(replace(unfinished, peers=peers), spec={}, annotations=planned.annotations)
            self._roll(rolling, planned)
            return True
        if superseded:
            rolling.abandon()
        elif unfinished.stage is Stage.BACK:
            rolling.write(unfinished, spec={})  # which makes this run its holder
            rolling.await_old_pods()
        else:
            rolling.turn_back(pod="", reason="")
            rolling.await_old_pods()
        self._forget_pods()
        return False

    def _keep(self, rolling: Rolling, planned: DeploymentPlan) -> None:
        """Carry out a plan that replaces no pod. Write any new pacing, and report each pod's result in its gate."""
        if planned.pending and self.check_mode:
            self._report_planned_pods(rolling.view, planned)
            return
        if planned.pending:
            rolling.write(Journal(), specs.pacing(planned.new), planned.annotations)
        for pod in rolling.view.pods:
            if pod.running:
                self.nodes[pod.name] = records.kept(rolling.prover.status(pod.name))
            else:
                trouble = pod.trouble or pod.blocked or "It is not running"
                self.nodes[pod.name] = records.kept(status={}, trouble=f"{trouble}.")
        if len(self.nodes) < rolling.view.spec["replicas"]:
            short = f"It has {len(self.nodes)} of its {rolling.view.spec['replicas']} pods. {rolling.view.blocked}"
            self.nodes[self.name] = records.whole(short.strip())

    def _remove(self, rolling: Rolling, planned: DeploymentPlan) -> None:
        """Take our fields out, and wait for the site's own pods."""
        before = {pod.name for pod in rolling.view.pods}
        is_short = sum(pod.ready for pod in rolling.view.pods) < rolling.view.spec["replicas"]
        if planned.pending or (is_short and journal.has_been_written(rolling.view.deployment)):
            self._report_planned_pods(rolling.view, planned)
            self.announce(self)
            if self.check_mode:
                return
            rolling.begin_removal(planned)
            rolling.await_old_pods()
        names = [pod.name for pod in rolling.view.pods] or [self.name]
        replaced = [pod.name for pod in rolling.view.pods if pod.name not in before]
        self.waves = [replaced] if replaced else []
        back = records.new(planned, pod=None, outcome=records.ROLLED_BACK)
        self.nodes = {name: back if name in replaced else records.untouched() for name in names}

    def _old_pod_answers(self, rolling: Rolling, planned: DeploymentPlan, old_pods: list[Pod]) -> Json:
        """Return {old pod's name: its answers}, for the new pods' gates to compare with.

        The settings `accept` and `same_answers` are added to the answers, which is how they reach the new pods. If no
        old pod is ready, or bi100_accept_answers is set, this adds a note and returns {}.
        """
        # Ask the oldest pod first. It went first in the last rollout, so it has recorded answers to the whole survey.
        serving = sorted((pod for pod in old_pods if pod.ready), key=lambda pod: pod.created)
        if self.settings.accept_answers or not serving:
            why = "bi100_accept_answers is set" if self.settings.accept_answers else "none is ready"
            self.notes.append(f"The answers are not compared with an old pod's, since {why}.")
            return {}
        server = specs.server(planned.old, planned.container)

        def survived(asked: Pod) -> bool:
            """Return whether the pod still serves, once its status has had time to show otherwise."""
            probing = specs.allowance(server["readinessProbe"]) if "readinessProbe" in server else 0
            time.sleep(_STATUS_LAG + min(probing, _LONGEST_PROBE))
            # Don't update `rolling.view`. It must stay as the plan saw it, so that our write fails if the Deployment
            # has changed since.
            view = read_view(rolling.kubectl, str(self.settings.kubernetes_deployment), planned.container)
            return all(pod.ready and pod.restarts == asked.restarts for pod in view.pods if pod.name == asked.name)

        self.say("Asking an old pod for its answers.")
        # `same_answers` compares long decodes. The program in the pod's image has the settings that were baked into it,
        # and may not request those. So we then send a program with this run's settings.
        own_program_suffices = specs.is_wrapped(server) and not self.settings.same_answers
        piped = b"" if own_program_suffices else self.program()
        peers = rolling.prover.old_answers(serving, self.settings.python, piped, survived)
        # The settings go inside the answers, because an image from an earlier release ignores unknown keys there.
        settings = {"accept": list(self.settings.accept), "same_answers": self.settings.same_answers}
        given = {name: value for name, value in settings.items() if value}
        return {name: {**answers, **given} for name, answers in peers.items()}

    def _roll(self, rolling: Rolling, planned: DeploymentPlan) -> None:
        """Follow the rollout to its end, or back, and keep the pods' reports up to date meanwhile."""
        unproved = None
        stopped = None

        def say(text: str) -> None:
            self._rebuild_reports(rolling, planned, unproved, stopped=None)
            self.say(text)

        rolling.say = say
        try:
            if unproved := rolling.roll_forward():
                rolling.await_old_pods()
        except Failure as failure:
            stopped = failure
        self.notes += [redact.text(note, self.secrets) for note in rolling.notes]
        self._rebuild_reports(rolling, planned, unproved, stopped)
        if stopped and not unproved:
            raise stopped

    def _rebuild_reports(
        self, rolling: Rolling, planned: DeploymentPlan, unproved: Unproved | None, stopped: Failure | None
    ) -> None:
        """Rebuild `nodes` and `waves` from what the rollout has seen so far."""
        present = [pod.name for pod in rolling.view.pods]
        passed = {name for name, verdict in rolling.prover.verdicts.items() if verdict.state == "passed"}
        names = [name for name in rolling.seen if unproved or name in present]
        self.waves = [wave for wave in (names[:1], names[1:]) if wave]
        nodes = {}
        for name in names:
            if unproved:
                outcome = records.ROLLED_BACK
            elif name in passed:
                outcome = records.UPGRADED
            else:
                outcome = records.UNJUDGED
            nodes[name] = records.new(planned, rolling.seen[name], outcome)
        if unproved:
            name = unproved.pod or self.name
            node = nodes.get(name) or records.waiting(planned)
            nodes[name] = records.failed(node, str(unproved), redact.text(str(stopped or ""), self.secrets))
            self.halted = f"{name} failed, so the Deployment was sent back to its earlier template."
        self.nodes = nodes | {name: records.waiting(planned) for name in present if name not in nodes}
