"""One run against a cluster, from the first look to the hosts of its report."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ...module_utils._base import redact
from ...module_utils._base.errors import Failure
from .._rollout.holder import Holder
from .._rollout.state import HostRun, Json
from . import image, journal, plan, records
from . import spec as specs
from .journal import Journal, Stage
from .kubectl import Kubectl
from .plan import Plan
from .proof import Prover
from .rolling import Rolling, Unproved
from .settings import ClusterSettings
from .view import View, look

_UNCHECKED = "Check mode starts no pod, so it hasn't checked that the image is baked."


@dataclass
class Run:
    settings: ClusterSettings
    me: Holder
    check_mode: bool
    program: Callable[[], bytes]  # for an old pod that has none
    say: Callable[[str], None]
    announce: Callable[[Run], None]  # once the plan stands
    hosts: list[HostRun] = field(default_factory=list)
    waves: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)
    halted: str = ""
    plan: Plan | None = None
    rolling: Rolling | None = None

    @property
    def name(self) -> str:
        return f"deployment/{self.settings.kubernetes_deployment or '?'}"

    @property
    def changed(self) -> bool:
        would = self.check_mode and self.waves and not self.halted
        return bool(would or (self.rolling and self.rolling.changed))

    def perform(self) -> None:
        try:
            self.settings.check()
            self._perform(self._open())
        except Failure as failure:
            self.halted = redact.text(str(failure), self.secrets)
            if not self.changed:
                self.halted += " Nothing was changed."
                self.hosts, self.waves = [], []
            self.hosts.insert(0, records.whole(self.name, "failure" if self.changed else "refusal", self.halted))
        self.hosts = records.noting(self.hosts, self.notes)

    def _open(self) -> Rolling:
        kubectl, name = Kubectl(self.settings, self.me), str(self.settings.kubernetes_deployment)
        server = specs.server(kubectl.json("get", "deployment", name)["spec"], self.settings.kubernetes_container)
        self.secrets = specs.secrets(server)
        view = look(kubectl, name, server["name"])
        plan.check_access(kubectl)
        found = journal.read(view.deployment)
        plan.check_holder(found, self.settings.unlock)
        self.rolling = Rolling(kubectl, self.settings, self.me, self.say, view, found, Prover(kubectl, server["name"]))
        return self.rolling

    def _perform(self, rolling: Rolling) -> None:
        if rolling.journal.stage is not Stage.DONE and self._resume(rolling):
            return
        view = self._settled(rolling)
        plan.check_can_roll(view)
        self.plan = planned = plan.make(rolling.kubectl, view.deployment, view.spec, self.settings)
        if not planned.replaces_pods:
            self._keep(rolling, planned)
            return
        self._expect(view, planned)
        if not image.checked_here(self.settings):
            if self.check_mode:
                self.notes.append(_UNCHECKED)
            else:
                image.check_in_cluster(rolling.kubectl, view.deployment, self.settings, self.say)
        self.announce(self)
        if not self.check_mode:
            rolling.begin(planned, self._peers(rolling))
            self._roll(rolling, planned)

    def _settled(self, rolling: Rolling) -> View:
        """The controller takes a moment to see a change."""
        for _ in range(10):
            if rolling.view.observed:
                break
            time.sleep(1)
            rolling.refresh()
        return rolling.view

    def _expect(self, view: View, planned: Plan) -> None:
        """Kubernetes chooses which pod goes first, so the plan has one wave."""
        names = [pod.name for pod in view.pods] or [self.name]
        self.hosts, self.waves = [records.waiting(name, planned) for name in names], [names]

    def _resume(self, rolling: Rolling) -> bool:
        """Deals with a run that was cut short. Returns whether that was all of this run's work."""
        found, view = rolling.journal, rolling.view
        superseded = not found.describes(view.deployment)
        old = view.spec if superseded else {**view.spec, **found.old}
        if superseded and view.spec.get("minReadySeconds") == specs.HOLD:
            old = {**old, **specs.pacing(found.old)}
        self.plan = planned = plan.make(rolling.kubectl, view.deployment, old, self.settings)
        same = not superseded and found.stage is not Stage.BACK and planned.new["template"] == view.spec["template"]
        does = "ends" if superseded else "finishes" if same else "first takes back"
        self.notes.append(f"This run {does} the rollout {found.holder and found.holder.run}, which was cut short.")
        if found.reason:
            self.notes.append(f"That rollout was going back: {found.reason.splitlines()[0]}")
        self._expect(view, planned)
        self.announce(self)
        if self.check_mode:
            return True
        if superseded:
            rolling.abandon()
        elif same or found.stage is Stage.BACK:
            rolling.write(found, {})
        else:
            rolling.turn_back("", "")
        if same:
            self._roll(rolling, planned)
        elif not superseded:
            rolling.back()
        if not same:
            self.hosts, self.waves = [], []
        return same

    def _keep(self, rolling: Rolling, planned: Plan) -> None:
        """No pod is replaced, but each must still stand by its proof."""
        if planned.pending and self.check_mode:
            self._expect(rolling.view, planned)
            return
        if planned.pending:
            rolling.write(Journal(), specs.pacing(planned.new))
        for pod in rolling.view.pods:
            trouble = "" if pod.running else f"{pod.trouble or pod.blocked or 'It is not running'}."
            self.hosts.append(records.kept(pod.name, {} if trouble else rolling.prover.status(pod.name), trouble))
        if len(self.hosts) < rolling.view.spec["replicas"]:
            short = f"It has {len(self.hosts)} of its {rolling.view.spec['replicas']} pods. {rolling.view.blocked}"
            self.hosts.append(records.whole(self.name, "failure", short.strip()))

    def _peers(self, rolling: Rolling) -> Json:
        if self.settings.accept_answers:
            self.notes.append("The answers are not compared with an old pod's, since bi100_accept_answers is set.")
            return {}
        self.say("Asking an old pod for its answers.")
        baked = specs.is_wrapped(specs.server(rolling.view.spec, rolling.prover.container))
        peers, why = rolling.prover.old_answers(
            rolling.view.pods, self.settings.python, b"" if baked else self.program()
        )
        if not peers:
            self.notes.append(f"The answers are not compared with an old pod's. {redact.text(why, self.secrets)}")
        return peers

    def _roll(self, rolling: Rolling, planned: Plan) -> None:
        unproved, stopped = None, None

        def say(text: str) -> None:
            self._record(rolling, planned, unproved, None)
            self.say(text)

        rolling.say = say
        try:
            if unproved := rolling.forward():
                rolling.back()
        except Failure as failure:
            stopped = failure
        self.notes += [redact.text(note, self.secrets) for note in rolling.notes]
        self._record(rolling, planned, unproved, stopped)
        if stopped and not unproved:
            raise stopped

    def _record(self, rolling: Rolling, planned: Plan, unproved: Unproved | None, stopped: Failure | None) -> None:
        standing = [pod.name for pod in rolling.view.pods]
        passed = {name for name, verdict in rolling.prover.verdicts.items() if verdict.state == "passed"}
        names = [name for name in rolling.seen if unproved or name in standing]
        self.waves = [wave for wave in (names[:1], names[1:]) if wave]
        hosts = {
            name: records.new(
                name, planned, rolling.seen[name], "rollback" if unproved else "inventory" * (name in passed)
            )
            for name in names
        }
        if unproved:
            name = unproved.pod or self.name
            host = hosts.get(name) or records.waiting(name, planned)
            hosts[name] = records.failed(host, str(unproved), redact.text(str(stopped or ""), self.secrets))
            self.halted = f"{name} failed, so the Deployment was sent back to its earlier template."
        self.hosts = [*hosts.values(), *(records.waiting(name, planned) for name in standing if name not in hosts)]
