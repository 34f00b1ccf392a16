"""What the pods say of themselves, through `bi100`."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...module_utils._base.errors import Failure
from ...module_utils._base.names import PROGRAM
from .._patches import program
from .._rollout.state import Json
from .kubectl import Kubectl
from .view import Pod

_ASK_EVERY = 10  # seconds, while a pod isn't ready
_ANSWER_SECONDS = 1800
_MOST_ASKED = 3


@dataclass(frozen=True)
class Verdict:
    state: str = "waiting"
    reason: str = "It is starting."
    asked: float = float("-inf")


@dataclass
class Prover:
    kubectl: Kubectl
    container: str
    verdicts: dict[str, Verdict] = field(default_factory=dict)

    def verdict(self, pod: Pod, expected: Json) -> Verdict:
        """Hands the pod the answers to agree with. Being ready is no proof, since it may have passed without them."""
        last = self.verdicts.get(pod.name, Verdict())
        if last.state == "waiting" and pod.running and (pod.ready or time.monotonic() - last.asked > _ASK_EVERY):
            try:
                said = self.kubectl.ask(pod.name, self.container, [PROGRAM, "expect"], json.dumps(expected).encode())
            except Failure as failure:
                said = {"state": "waiting", "reason": f"It can't be asked: {failure}"}
            last = self.verdicts[pod.name] = Verdict(said["state"], said["reason"], time.monotonic())
        return last

    def status(self, name: str) -> Json:
        try:
            return self.kubectl.ask(name, self.container, [PROGRAM, "status"])
        except Failure as failure:
            return {"message": f"It can't be asked: {failure}"}

    def answers(self, name: str, python: str = "", piped: bytes = b"") -> tuple[Json, str]:
        """A baseline, or a reason. A pod whose image isn't baked is sent the program, and keeps nothing of it."""
        command = [python, "-IS", "-c", program.PIPED, "answers"] if piped else [PROGRAM, "answers"]
        said = self.kubectl.ask(name, self.container, command, piped, _ANSWER_SECONDS)
        return ({}, said["reason"]) if said.keys() == {"reason"} else (said, "")

    def first_answers(self, name: str) -> tuple[Json, str]:
        """The pod may be gone by the time that a run resumes."""
        try:
            return self.answers(name)
        except Failure as failure:
            return {}, f"It can't be asked: {failure}"

    def old_answers(self, pods: Iterable[Pod], python: str, piped: bytes) -> tuple[Json, str]:
        """The first ready pod's that has any, by its name. Or else, why there are none."""
        reason, unreached = "No pod is ready.", ""
        for pod in [pod for pod in pods if pod.ready][:_MOST_ASKED]:
            try:
                answers, why = self.answers(pod.name, python, piped)
            except Failure as failure:
                unreached = f"{pod.name}: {failure}"
                continue
            return ({pod.name: answers}, "") if answers else ({}, f"{pod.name}: {why}")
        if unreached:
            raise Failure(
                f"Can't ask an old pod for its answers. {unreached.rstrip('.')}. Check bi100_python, or go on "
                "without comparing, with bi100_accept_answers=true."
            )
        return {}, reason
