"""One run against a cluster, from the first look to the nodes of its report."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ...module_utils._base import redact
from ...module_utils._base.errors import Failure
from .._rollout.holder import Holder
from .._rollout.state import Json, NodeReport
from . import image, journal, plan, records, strategy
from . import spec as specs
from .journal import Journal, Stage
from .kubectl import Kubectl
from .plan import Plan
from .proof import Prover
from .rolling import Rolling, Unproved
from .settings import ClusterSettings
from .view import Pod, View, look, settled

_STATUS_LAG, _LONGEST_PROBE = 5, 120  # seconds that a pod's status may take to show a dead server
_UNCHECKED = "Check mode starts no pod, so it hasn't checked that the image is baked."


@dataclass
class Run:
    settings: ClusterSettings
    me: Holder
    check_mode: bool
    program: Callable[[], bytes]  # for an old pod that has none
    say: Callable[[str], None]
    announce: Callable[[Run], None]  # once the plan stands
    nodes: dict[str, NodeReport] = field(default_factory=dict)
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
                self.nodes, self.waves = {}, []
            pods = {name: node for name, node in self.nodes.items() if name != self.name}
            self.nodes = {self.name: records.whole(self.halted, refused=not self.changed), **pods}
        self.nodes = records.noting(self.nodes, self.notes)

    def _open(self) -> Rolling:
        kubectl, name = Kubectl(self.settings, self.me), str(self.settings.kubernetes_deployment)
        server = specs.server(kubectl.deployment(name)["spec"], self.settings.kubernetes_container)
        self.secrets = specs.secrets(server)
        view = settled(kubectl, name, server["name"])
        plan.check_access(kubectl)
        found = journal.read(view.deployment)
        plan.check_holder(found, self.settings.unlock)
        self.rolling = Rolling(kubectl, self.settings, self.me, self.say, view, found, Prover(kubectl, server["name"]))
        return self.rolling

    def _perform(self, rolling: Rolling) -> None:
        if rolling.journal.stage is not Stage.DONE:
            if self._resume(rolling):
                return
            self._open_again(rolling)
        view = rolling.view
        plan.check_spec(view.spec, self.settings)
        self.plan = planned = plan.make(rolling.kubectl, view, view.spec, self.settings)
        plan.check_cluster(view, planned, self.settings)
        if self.settings.kubernetes_uninstall:
            self._remove(rolling, planned)
            return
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
            rolling.begin(planned, self._peers(rolling, planned, view.pods))
            self._roll(rolling, planned)

    def _open_again(self, rolling: Rolling) -> None:
        """Between two rollouts of one run the lock is free."""
        rolling.view = settled(rolling.kubectl, str(self.settings.kubernetes_deployment), rolling.prover.container)
        plan.check_holder(journal.read(rolling.view.deployment), unlock=False)

    def _expect(self, view: View, planned: Plan) -> None:
        """Kubernetes chooses which pod goes first, so the plan has one wave."""
        names = [pod.name for pod in view.pods] or [self.name]
        self.nodes = {name: records.waiting(planned) for name in names}
        self.waves = [names]

    def _resume(self, rolling: Rolling) -> bool:
        """Deals with a run that was cut short. Returns whether that was all of this run's work."""
        found, view = rolling.journal, rolling.view
        superseded = not found.describes(view.deployment)
        old = view.spec if superseded else {**view.spec, **found.old}
        if superseded and view.spec.get("minReadySeconds") == strategy.HOLD:
            old = {**old, **specs.pacing(found.old)}
        self.plan = planned = plan.make(rolling.kubectl, view, old, self.settings)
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
        elif same:
            old_pods = [pod for pod in view.pods if not pod.current]
            peers = found.peers or self._peers(rolling, planned, old_pods)  # large ones aren't in the journal
            rolling.write(replace(found, peers=peers), {}, planned.annotations)
        elif found.stage is Stage.BACK:
            rolling.write(found, {})
        else:
            rolling.turn_back("", "")
        if same:
            self._roll(rolling, planned)
        elif not superseded:
            rolling.back()
        if not same:
            self.nodes, self.waves = {}, []
        return same

    def _keep(self, rolling: Rolling, planned: Plan) -> None:
        """No pod is replaced, but each must still stand by its proof."""
        if planned.pending and self.check_mode:
            self._expect(rolling.view, planned)
            return
        if planned.pending:
            rolling.write(Journal(), specs.pacing(planned.new), planned.annotations)
        for pod in rolling.view.pods:
            trouble = "" if pod.running else f"{pod.trouble or pod.blocked or 'It is not running'}."
            self.nodes[pod.name] = records.kept({} if trouble else rolling.prover.status(pod.name), trouble)
        if len(self.nodes) < rolling.view.spec["replicas"]:
            short = f"It has {len(self.nodes)} of its {rolling.view.spec['replicas']} pods. {rolling.view.blocked}"
            self.nodes[self.name] = records.whole(short.strip())

    def _remove(self, rolling: Rolling, planned: Plan) -> None:
        """Take our fields out, and wait for the site's own pods."""
        before = {pod.name for pod in rolling.view.pods}
        is_short = sum(pod.ready for pod in rolling.view.pods) < rolling.view.spec["replicas"]
        if planned.pending or (is_short and journal.has_been_written(rolling.view.deployment)):
            self._expect(rolling.view, planned)
            self.announce(self)
            if self.check_mode:
                return
            rolling.begin_removal(planned)
            rolling.back()
        names = [pod.name for pod in rolling.view.pods] or [self.name]
        replaced = [pod.name for pod in rolling.view.pods if pod.name not in before]
        self.waves = [replaced] if replaced else []
        back = records.new(planned, None, records.ROLLED_BACK)
        self.nodes = {name: back if name in replaced else records.untouched() for name in names}

    def _peers(self, rolling: Rolling, planned: Plan, old_pods: list[Pod]) -> Json:
        """Return an old pod's answers, by its name. There are none only where none serves, or none are wanted."""
        serving = [pod for pod in old_pods if pod.ready]
        if self.settings.accept_answers or not serving:
            why = "bi100_accept_answers is set" if self.settings.accept_answers else "none is ready"
            self.notes.append(f"The answers are not compared with an old pod's, since {why}.")
            return {}
        server = specs.server(planned.old, planned.container)

        def survived(asked: Pod) -> bool:
            probing = specs.allowance(server["readinessProbe"]) if "readinessProbe" in server else 0
            time.sleep(_STATUS_LAG + min(probing, _LONGEST_PROBE))
            # The run's own view stays as the plan saw it, so that a change since then fails the write.
            view = look(rolling.kubectl, str(self.settings.kubernetes_deployment), planned.container)
            return all(pod.ready and pod.restarts == asked.restarts for pod in view.pods if pod.name == asked.name)

        self.say("Asking an old pod for its answers.")
        piped = b"" if specs.is_wrapped(server) else self.program()
        peers = rolling.prover.old_answers(serving, self.settings.python, piped, survived)
        if self.settings.accept:  # among the answers, where the program of an earlier release ignores it
            return {name: {**answers, "accept": list(self.settings.accept)} for name, answers in peers.items()}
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
        nodes = {}
        for name in names:
            outcome = records.UPGRADED if name in passed else records.UNJUDGED
            nodes[name] = records.new(planned, rolling.seen[name], records.ROLLED_BACK if unproved else outcome)
        if unproved:
            name = unproved.pod or self.name
            node = nodes.get(name) or records.waiting(planned)
            nodes[name] = records.failed(node, str(unproved), redact.text(str(stopped or ""), self.secrets))
            self.halted = f"{name} failed, so the Deployment was sent back to its earlier template."
        self.nodes = nodes | {name: records.waiting(planned) for name in standing if name not in nodes}
