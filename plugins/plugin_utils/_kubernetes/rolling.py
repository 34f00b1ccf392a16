"""Steer a Deployment's rollout: hold it at one new pod, let it go on, or roll it back.

A pod is "proved" once it has passed its gate, with its answers compared with the old pod's where there are any.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ...module_utils._base import redact
from ...module_utils._base.errors import Failure
from ...module_utils._base.store import fingerprint
from .._rollout.holder import LockOwner
from .._rollout.state import Json
from . import journal as journals
from . import spec as specs
from . import strategy
from .journal import Journal, Stage
from .kubectl import Kubectl, Missing
from .patience import Patience
from .plan import DeploymentPlan, changes, stored
from .proof import Prover
from .settings import ClusterSettings
from .view import Pod, View, read_view

_PAUSE = 2  # seconds between two readings of the cluster
_OUTAGE = 120  # seconds for which the API server may be unreachable
_WRITE_ATTEMPTS = 5
RESUME = "Run the same command to resume."


class Unproved(Failure):
    """A new pod has failed, so the rollout must be rolled back. `pod` is its name, or "" if no pod is to blame."""

    def __init__(self, pod: str, message: str) -> None:
        super().__init__(message)
        self.pod = pod


@dataclass(frozen=True)
class NewPod:
    """When the run first saw a new pod, when the pod got its verdict, and its `bi100 status` at that time."""

    started: float
    finished: float = 0
    status: Json = field(default_factory=dict)


def _disagreement(status: Json) -> str:
    """Return the reasons of a pod's failed checks if its answers differ from the old pod's, and otherwise "".

    The pod's verdict gives the same reasons, but its advice names a variable of the container. The checks name the
    playbook's setting, which is what this user must change.
    """
    failed = {check["name"]: check["reason"] for check in status.get("gate", ()) if check["outcome"] == "failed"}
    if "baseline" not in failed:
        return ""
    return " ".join(f"{name}: {reason}" for name, reason in failed.items())


def _progress_line(view: View, proved: int, waiting_for: str) -> str:
    """Return a line that says how many pods are proved and stopping, and what the run waits for."""
    parts = [f"{proved} of {view.spec['replicas']} pods proved"]
    if stopping := sum(pod.leaving for pod in view.everyone):
        parts.append(f"{stopping} stopping")
    if waiting_for:
        parts.append(waiting_for)
    return "; ".join(parts)


@dataclass
class Rolling:
    """A rollout of one Deployment, with the latest view of it and the journal as this run last wrote it."""

    kubectl: Kubectl
    settings: ClusterSettings
    me: LockOwner
    say: Callable[[str], None]
    view: View
    journal: Journal
    prover: Prover
    seen: dict[str, NewPod] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    changed: bool = False

    def __post_init__(self) -> None:
        self._ended_before = {pod.name for pod in self.view.everyone if pod.ended}
        # These pods' logs may hold clients' text, so they are filtered more strictly.
        self._may_have_served = {pod.name for pod in self.view.everyone}

    def refresh(self) -> View:
        """Read the view again and return it. A short outage of the API server is waited out."""
        give_up = time.monotonic() + _OUTAGE
        while True:
            try:
                self.view = read_view(self.kubectl, self.view.deployment["metadata"]["name"], self.prover.container)
                return self.view
            except Missing:
                raise Failure("Someone has deleted the Deployment.") from None
            except Failure as failure:
                if time.monotonic() > give_up:
                    raise Failure(f"{failure} {RESUME}") from None
                self.say(str(failure))
                time.sleep(_PAUSE)

    def write(self, journal: Journal, spec: Json, annotations: Mapping[str, str] | None = None) -> None:
        """Write the journal, these keys of the spec and these annotations, all or nothing.

        A failed write is tried again, unless someone else has changed the template, the pacing or the journal. So a
        change to the number of replicas, for example, does no harm.
        """
        journal = replace(journal, holder=self.me)
        before = self.view.deployment
        for attempts_left in reversed(range(_WRITE_ATTEMPTS)):
            deployment = self.view.deployment
            try:
                operations = journals.operations(deployment, journal, spec, annotations or {})
                patched = self.kubectl.patch(deployment, operations)
                break
            except Failure as failure:
                patched = self.refresh().deployment
                journal_now = journals.read(patched)
                journal_before = journals.read(before)
                is_written = journal_now.text() == journal.text()
                was_written = journal_before.text() == journal.text()
                if is_written and not was_written:
                    break  # the write succeeded, and only the API server's answer was lost
                if changes(patched["spec"]) != changes(before["spec"]) or journal_now != journal_before:
                    raise Failure("Someone else has just changed the Deployment. Run again.") from None
                if not attempts_left:
                    raise Failure(f"{failure} {RESUME}") from None
        self.journal = journal
        self.changed = True
        self.view = replace(self.view, deployment=patched)

    def begin(self, plan: DeploymentPlan, peers: Json) -> None:
        """Write the new template, with the pacing that holds the rollout at one pod."""
        template = plan.new["template"]
        journal = Journal(
            Stage.FIRST,
            holder=self.me,
            container=plan.container,
            old=changes(plan.old),
            pacing=specs.pacing(plan.new),
            template=fingerprint(template),
            ready=sum(pod.ready for pod in self.view.pods),
            peers=peers,
        )
        self.write(journal, {"template": template, **strategy.held(plan.old)}, plan.annotations)

    def begin_removal(self, plan: DeploymentPlan) -> None:
        """Write the site's own fields again. The resulting pods have no gate, so the rollout isn't held at one pod."""
        journal = Journal(
            Stage.BACK,
            container=plan.container,
            old=changes(plan.new),
            pacing={"progressDeadlineSeconds": specs.progress_seconds(plan.old, self.settings)},
            template=fingerprint(plan.new["template"]),
            ready=plan.new["replicas"],
        )
        self.write(journal, changes(plan.new), plan.annotations)

    def abandon(self) -> None:
        """Mark the rollout as done, and restore the pacing fields that still hold it at one pod. The template stays."""
        present = self.view.spec
        old = self.journal.old
        restored = {}
        if present.get("minReadySeconds") == strategy.HOLD:
            hold = strategy.held({**present, **old})
            restored = {key: old[key] for key, value in hold.items() if present.get(key) == value}
        self.write(Journal(), restored)

    def _watch(self, activity: str) -> Iterator[View]:
        """Yield a fresh view every few seconds, for ever. `activity` says in an error what the run was doing.

        This raises if another run takes over, or if someone pauses the Deployment or changes its template. After a
        change of template it first abandons our rollout, unless another run has begun its own.
        """
        while True:
            view = self.refresh()
            stored_journal = journals.read(view.deployment)
            has_our_template = self.journal.describes(view.deployment)
            other_run = stored_journal.holder if stored_journal.holder != self.me else None
            if has_our_template and other_run:
                raise Failure(f"The run {other_run.run} has taken over this rollout.")
            if not has_our_template:
                if not other_run or not stored_journal.describes(view.deployment):
                    self.abandon()
                raise Failure(f"Someone else changed the Deployment's template while {activity}. Theirs stays.")
            if view.spec.get("paused"):
                raise Failure(f"Someone has paused the Deployment. Undo that. {RESUME}")
            if view.observed:
                yield view
            else:
                self.say("Waiting for the Deployment's controller.")
            time.sleep(_PAUSE)

    def _record_pod_failure(self, pod: Pod, reason: str) -> Unproved:
        """Record when the pod failed, and return the error. It has the end of the pod's log, without secrets."""
        log = ""
        if pod.logged_by:
            log = self.kubectl.log(pod.name, pod.logged_by, pod.name in self._may_have_served)
        hidden = specs.secrets(specs.server(self.view.spec, self.prover.container))
        self.seen[pod.name] = replace(self.seen[pod.name], finished=time.time())
        message = f"{reason}. Its log ends:\n{log}" if log else f"{reason.rstrip('.')}."
        return Unproved(pod.name, redact.text(message, hidden))

    def _judge(self, pod: Pod, expected: Json) -> str:
        """Return what the pod is still waiting for, or nothing once it has passed. Raise if it has failed."""
        seen = self.seen.setdefault(pod.name, NewPod(time.time()))
        if pod.ready:
            self._may_have_served.add(pod.name)
        if pod.trouble:
            raise self._record_pod_failure(pod, pod.trouble)
        verdict = self.prover.verdict(pod, expected)
        if verdict.state != "waiting" and not seen.finished:
            self.seen[pod.name] = NewPod(seen.started, time.time(), self.prover.status(pod.name))
        if verdict.state == "failed":
            raise self._record_pod_failure(pod, _disagreement(self.seen[pod.name].status) or verdict.reason)
        if verdict.state == "passed":
            return "" if pod.ready else "It has passed the gate, and isn't ready."
        return pod.blocked or verdict.reason

    def _new_pods(self, view: View) -> list[Pod]:
        """Return the pods of the new template. The pod that was replaced first comes first, also in a resumed run."""
        pods = [pod for pod in view.everyone if pod.current and not pod.leaving and pod.name not in self._ended_before]
        return sorted(pods, key=lambda pod: pod.name != self.journal.first)

    def _prove(self, expected: Json, enough: Callable[[View, int], bool]) -> list[str]:
        """Wait until `enough(view, number passed)` is true, and return the names of the pods that have passed.

        `expected` holds the answers that each pod's gate compares with. This raises `Unproved` if a pod fails, or if
        the time runs out.
        """
        patience = Patience(self.settings, self.journal)
        for view in self._watch("it rolled"):
            waits = {pod.name: self._judge(pod, expected) for pod in self._new_pods(view)}
            passed = [name for name, wait in waits.items() if not wait]
            waiting = [(name, wait) for name, wait in waits.items() if wait]
            if not view.spec["replicas"]:
                raise Unproved(
                    pod="", message="The Deployment was scaled to 0 replicas before the rollout was through."
                )
            if enough(view, len(passed)):
                return passed
            name, wait = waiting[0] if waiting else ("", view.blocked)
            if why := patience.why_give_up(view, len(passed)):
                raise Unproved(name, why if view.blocked else f"{why} {wait}".strip())
            self.say(_progress_line(view, len(passed), f"{name}: {wait}" if name else wait))
        raise NotImplementedError  # `_watch` never ends

    def _prove_first_pod(self) -> None:
        """Wait until one new pod has passed, and then restore the pacing so that the other pods follow."""
        passed = self._prove({"peers": self.journal.peers}, lambda _, count: count > 0)
        self.write(replace(self.journal, stage=Stage.REST, first=passed[0]), self.journal.pacing)

    def _prove_other_pods(self) -> None:
        """Wait until every pod has passed, and then end the rollout. Their answers must also match the first pod's."""
        first = self.journal.first
        answers, why = self.prover.answers(first)
        if why:
            self.notes.append(f"Later pods are not compared with the first, {first}. {why}")

        def enough(view: View, count: int) -> bool:
            all_passed = count == len(view.pods)
            enough_pods = count >= view.spec["replicas"]
            enough_available = view.count("availableReplicas") >= view.spec["replicas"]
            return all_passed and enough_pods and enough_available

        self._prove({"peers": self.journal.peers, "canaries": {first: answers}}, enough)
        self.write(Journal(), spec={})

    def turn_back(self, pod: str, reason: str) -> None:
        """Start the rollback: write the old template and pacing, and record which pod failed and why."""
        old = stored(self.kubectl, self.view.deployment, {**self.view.spec, **self.journal.old})
        back = replace(self.journal, stage=Stage.BACK, template=fingerprint(old["template"]), peers={})
        self.write(replace(back, failed=pod, reason=reason), changes(old))

    def await_old_pods(self) -> None:
        """Wait until as many old pods are ready as before and no new pod is left. Then end the rollout.

        `turn_back` or `begin_removal` must have restored the old template, so the old pods are the `current` ones.
        """
        patience = Patience(self.settings, self.journal)
        for view in self._watch("it went back"):
            ready = sum(pod.current and pod.ready for pod in view.pods)
            wanted = min(self.journal.ready, view.spec["replicas"])
            if ready >= wanted and not view.mixed:
                self.write(Journal(), spec={})
                return
            troubles = [f"{pod.name}: {pod.trouble}." for pod in view.pods if pod.current and pod.trouble]
            if ready < wanted:
                shortfall = f"only {ready} of {wanted} old pods are ready."
            else:
                new_pods = [pod.name for pod in view.pods if not pod.current]
                shortfall = f"pods of the new template are left: {', '.join(new_pods)}."
            state = " ".join([shortfall, *troubles[:1]])
            if why := patience.why_give_up(view, ready):
                self.write(Journal(), spec={})
                raise Failure(f"The old template is back, but {state} {why}")
            self.say(f"Going back: {state}")

    def roll_forward(self) -> Unproved | None:
        """Take the rollout from the journal's stage to the last pod.

        If a pod fails, turn the Deployment back and return the error.
        """
        try:
            if self.journal.stage is Stage.FIRST:
                self._prove_first_pod()
            self._prove_other_pods()
        except Unproved as unproved:
            try:
                self.turn_back(unproved.pod, str(unproved))
            except Failure as failure:
                raise Failure(f"The rollout failed, and isn't sent back yet. {failure} The cause: {unproved}") from None
            return unproved
        return None
