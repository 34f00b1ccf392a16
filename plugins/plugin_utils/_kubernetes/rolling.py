"""Follow Kubernetes through a rollout: hold it at one pod, let it go on, or send it back."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ...module_utils._base import redact
from ...module_utils._base.errors import Failure
from ...module_utils._base.store import fingerprint
from .._rollout.holder import Holder
from .._rollout.state import Json
from . import journal as journals
from . import spec as specs
from . import strategy
from .journal import Journal, Stage
from .kubectl import Kubectl, Missing
from .patience import Patience
from .plan import Plan, changes, stored
from .proof import Prover
from .settings import ClusterSettings
from .view import Pod, View, look

_PAUSE = 2  # seconds between two looks
_OUTAGE = 120  # seconds for which the API server may be away
RESUME = "Run the same command to resume."


class Unproved(Failure):
    """The new template must go. `pod` is empty where none could be made."""

    def __init__(self, pod: str, message: str) -> None:
        super().__init__(message)
        self.pod = pod


@dataclass(frozen=True)
class Seen:
    """A new pod, from when the run first saw it until its verdict."""

    started: float
    finished: float = 0
    status: Json = field(default_factory=dict)


def _disagreement(status: Json) -> str:
    """Return a pod's failed checks, if it answers otherwise than the old one.

    Its verdict says the same, but advises a variable of the container where the checks name the playbook's setting.
    """
    failed = {each["name"]: each["reason"] for each in status.get("gate", ()) if each["outcome"] == "failed"}
    if "baseline" not in failed:
        return ""
    return " ".join(f"{name}: {reason}" for name, reason in failed.items())


@dataclass
class Rolling:
    kubectl: Kubectl
    settings: ClusterSettings
    me: Holder
    say: Callable[[str], None]
    view: View
    journal: Journal
    prover: Prover
    seen: dict[str, Seen] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    changed: bool = False

    def __post_init__(self) -> None:
        self._relics = {pod.name for pod in self.view.everyone if pod.ended}  # of earlier days
        self._may_have_served = {pod.name for pod in self.view.everyone}

    def refresh(self) -> View:
        give_up = time.monotonic() + _OUTAGE
        while True:
            try:
                self.view = look(self.kubectl, self.view.deployment["metadata"]["name"], self.prover.container)
                return self.view
            except Missing:
                raise Failure("Someone has deleted the Deployment.") from None
            except Failure as failure:
                if time.monotonic() > give_up:
                    raise Failure(f"{failure} {RESUME}") from None
                self.say(str(failure))
                time.sleep(_PAUSE)

    def write(self, journal: Journal, spec: Json, annotations: Mapping[str, str] | None = None) -> None:
        """All or nothing. It is tried again where only something else has changed, such as the number of replicas."""
        journal = replace(journal, holder=self.me)
        before = self.view.deployment
        for left in reversed(range(5)):
            deployment = self.view.deployment
            try:
                patched = self.kubectl.patch(
                    deployment, journals.operations(deployment, journal, spec, annotations or {})
                )
                break
            except Failure as failure:
                patched = self.refresh().deployment
                if journals.read(patched).text() == journal.text() != journals.read(before).text():
                    break  # only the answer was lost
                same_spec = changes(patched["spec"]) == changes(before["spec"])
                same_journal = journals.read(patched) == journals.read(before)
                if not (same_spec and same_journal):
                    raise Failure("Someone else has just changed the Deployment. Run again.") from None
                if not left:
                    raise Failure(f"{failure} {RESUME}") from None
        self.journal, self.changed, self.view = journal, True, replace(self.view, deployment=patched)

    def begin(self, plan: Plan, peers: Json) -> None:
        ready, template = sum(pod.ready for pod in self.view.pods), plan.new["template"]
        parts = (plan.container, changes(plan.old), specs.pacing(plan.new), fingerprint(template), ready, peers)
        held = {"template": template, **strategy.held(plan.old)}
        self.write(Journal(Stage.FIRST, self.me, *parts), held, plan.annotations)

    def begin_removal(self, plan: Plan) -> None:
        """Send the Deployment back to the site's own fields. Those pods have no gate, so nothing is held."""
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
        """Someone else's template stays. Only what is left of our hold goes."""
        now, old = self.view.spec, self.journal.old
        was_held = now.get("minReadySeconds") == strategy.HOLD
        hold = strategy.held({**now, **old}) if was_held else {}
        self.write(Journal(), {key: old[key] for key, value in hold.items() if now.get(key) == value})

    def _looks(self, what: str) -> Iterator[View]:
        """The Deployment again and again, while it is still this run's."""
        while True:
            view = self.refresh()
            found = journals.read(view.deployment)
            ours = self.journal.describes(view.deployment)
            if ours and found.holder not in (self.me, None):
                raise Failure(f"The run {found.holder and found.holder.run} has taken over this rollout.")
            if not ours:
                if found.holder in (self.me, None) or not found.describes(view.deployment):
                    self.abandon()
                raise Failure(f"Someone else changed the Deployment's template while {what}. Theirs stays.")
            if view.spec.get("paused"):
                raise Failure(f"Someone has paused the Deployment. Undo that. {RESUME}")
            if view.observed:
                yield view
            else:
                self.say("Waiting for the Deployment's controller.")
            time.sleep(_PAUSE)

    def _unproved(self, pod: Pod, reason: str) -> Unproved:
        log = self.kubectl.log(pod.name, pod.logged_by, pod.name in self._may_have_served) if pod.logged_by else ""
        hidden = specs.secrets(specs.server(self.view.spec, self.prover.container))
        self.seen[pod.name] = replace(self.seen[pod.name], finished=time.time())
        message = f"{reason}. Its log ends:\n{log}" if log else f"{reason.rstrip('.')}."
        return Unproved(pod.name, redact.text(message, hidden))

    def _judge(self, pod: Pod, expected: Json) -> str:
        """What the pod is still waiting for. Nothing once it has passed."""
        seen = self.seen.setdefault(pod.name, Seen(time.time()))
        if pod.ready:
            self._may_have_served.add(pod.name)
        if pod.trouble:
            raise self._unproved(pod, pod.trouble)
        verdict = self.prover.verdict(pod, expected)
        if verdict.state != "waiting" and not seen.finished:
            self.seen[pod.name] = Seen(seen.started, time.time(), self.prover.status(pod.name))
        if verdict.state == "failed":
            raise self._unproved(pod, _disagreement(self.seen[pod.name].status) or verdict.reason)
        if verdict.state == "passed":
            return "" if pod.ready else "It has passed the gate, and isn't ready."
        return pod.blocked or verdict.reason

    def _prove(self, expected: Json, enough: Callable[[View, int], bool]) -> list[str]:
        """Until `enough` new pods have passed. Returns their names."""
        patience = Patience(self.settings, self.journal)
        for view in self._looks("it rolled"):
            new = [pod for pod in view.everyone if pod.current and not pod.leaving and pod.name not in self._relics]
            new.sort(key=lambda pod: pod.name != self.journal.first)  # a resumed run sees several at once
            waits = {pod.name: self._judge(pod, expected) for pod in new}
            passed = [name for name, wait in waits.items() if not wait]
            if not view.spec["replicas"]:
                raise Unproved("", "The Deployment was scaled to 0 replicas before the rollout was through.")
            if enough(view, len(passed)):
                return passed
            name, wait = next(((name, wait) for name, wait in waits.items() if wait), ("", view.blocked))
            if why := patience.exhausted(view, len(passed)):
                raise Unproved(name, why if view.blocked else f"{why} {wait}".strip())
            leaving = sum(pod.leaving for pod in view.everyone)
            parts = (f"{leaving} stopping" * bool(leaving), f"{name}: {wait}" if name else wait)
            self.say("; ".join([f"{len(passed)} of {view.spec['replicas']} pods proved", *filter(None, parts)]))
        raise NotImplementedError

    def _first(self) -> None:
        passed = self._prove({"peers": self.journal.peers}, lambda _, count: count > 0)
        self.write(replace(self.journal, stage=Stage.REST, first=passed[0]), self.journal.pacing)

    def _rest(self) -> None:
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
        self.write(Journal(), {})

    def turn_back(self, pod: str, reason: str) -> None:
        old = stored(self.kubectl, self.view.deployment, {**self.view.spec, **self.journal.old})
        back = replace(self.journal, stage=Stage.BACK, template=fingerprint(old["template"]), peers={})
        self.write(replace(back, failed=pod, reason=reason), changes(old))

    def back(self) -> None:
        """Until as many old pods are ready as before."""
        patience = Patience(self.settings, self.journal)
        for view in self._looks("it went back"):
            ready = sum(pod.current and pod.ready for pod in view.pods)
            wanted = min(self.journal.ready, view.spec["replicas"])
            if ready >= wanted and not view.mixed:
                self.write(Journal(), {})
                return
            troubles = [f"{pod.name}: {pod.trouble}." for pod in view.pods if pod.current and pod.trouble]
            state = " ".join([f"{ready} of {wanted} old pods are ready.", *troubles[:1]])
            if why := patience.exhausted(view, ready):
                self.write(Journal(), {})
                raise Failure(f"The old template is back, but only {state} {why}")
            self.say(f"Going back: {state}")

    def forward(self) -> Unproved | None:
        """From the journal's stage to the last pod. If one fails, the Deployment has been turned back."""
        try:
            if self.journal.stage is Stage.FIRST:
                self._first()
            self._rest()
        except Unproved as unproved:
            try:
                self.turn_back(unproved.pod, str(unproved))
            except Failure as failure:
                raise Failure(f"The rollout failed, and isn't sent back yet. {failure} The cause: {unproved}") from None
            return unproved
        return None
