"""Ask pods for their gate's verdict, their status and their answers, by running `bi100` in them."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ...module_utils._base.errors import Failure, Refusal
from ...module_utils._base.names import PROGRAM
from ...module_utils._base.text import first_few
from .._patches import program
from .._rollout.state import Json
from .kubectl import Kubectl
from .view import Pod

_ASK_EVERY = 10  # seconds, while a pod isn't ready
_ANSWER_SECONDS = 1800
_MOST_REASONS = 3


@dataclass(frozen=True)
class PodVerdict:
    """What a pod last said of its gate, and when it was asked."""

    state: str = "waiting"  # or "passed", or "failed"
    reason: str = "It is starting."
    asked: float = float("-inf")


@dataclass
class Prover:
    """Asks pods for their verdicts and answers, and remembers the verdicts."""

    kubectl: Kubectl
    container: str
    verdicts: dict[str, PodVerdict] = field(default_factory=dict)

    def verdict(self, pod: Pod, expected: Json) -> PodVerdict:
        """Return the verdict of the pod's gate. Until it has one, send it `expected`, the answers to compare with.

        A pod's being ready isn't enough, since it may have passed its gate before it got those answers. A pod that
        isn't ready is asked at most every `_ASK_EVERY` seconds.
        """
        last = self.verdicts.get(pod.name, PodVerdict())
        if last.state != "waiting" or not pod.running:
            return last
        if not pod.ready and time.monotonic() - last.asked <= _ASK_EVERY:
            return last
        try:
            reply = self.kubectl.ask(pod.name, self.container, [PROGRAM, "expect"], json.dumps(expected).encode())
        except Failure as failure:
            reply = {"state": "waiting", "reason": f"It can't be asked: {failure}"}
        self.verdicts[pod.name] = PodVerdict(reply["state"], reply["reason"], time.monotonic())
        return self.verdicts[pod.name]

    def status(self, name: str) -> Json:
        """Return what `bi100 status` prints in the pod, or a message that says why it can't be asked."""
        try:
            return self.kubectl.ask(name, self.container, [PROGRAM, "status"])
        except Failure as failure:
            return {"message": f"It can't be asked: {failure}"}

    def answers(self, name: str, python: str = "", piped: bytes = b"") -> tuple[Json, str]:
        """Return the pod's answers to the gate's prompts and "", or else {} and the reason why it gave none.

        `piped` is the program `bi100`, for a pod whose image lacks it. It is sent on standard input and run by
        `python`, and nothing of it stays in the pod.
        """
        command = [python, "-IS", "-c", program.PIPED, "answers"] if piped else [PROGRAM, "answers"]
        try:
            reply = self.kubectl.ask(name, self.container, command, piped, _ANSWER_SECONDS)
        except Failure as failure:
            return {}, f"It can't be asked: {failure}"
        if reply.get("answers") or reply.get("rows"):
            return reply, ""
        return {}, reply.get("reason", "It answered no prompt.")

    def old_answers(self, serving: Sequence[Pod], python: str, piped: bytes, survived: Callable[[Pod], bool]) -> Json:
        """Return {pod's name: answers} for the first of these pods that gives any. Refuse if none does.

        `survived` tells whether a pod still serves after it was asked.
        """
        silent: dict[str, list[str]] = {}  # the pods that gave no answers, by their reason
        for pod in serving:
            answers, why = self.answers(pod.name, python, piped)
            if answers:
                return {pod.name: answers}
            is_new_reason = why not in silent
            silent.setdefault(why, []).append(pod.name)
            # If our requests crashed this server, they would crash the others too. So for each new kind of failure,
            # check that the pod survived before asking the next.
            if is_new_reason and pod != serving[-1] and not survived(pod):
                raise Refusal(
                    f"The old pod {pod.name} stopped serving when it was asked for its answers, so no other was "
                    f"asked. {why.rstrip('.')}. To go on without comparing, add -e bi100_accept_answers=true."
                )
        first_reasons = list(silent.items())[:_MOST_REASONS]
        reasons = " ".join(f"{first_few(names)}: {why.rstrip('.')}." for why, names in first_reasons)
        raise Refusal(
            f"No old pod gives answers to compare the new ones with. {reasons} Fix that (bi100_python must name the "
            "pods' Python), or go on without comparing, with -e bi100_accept_answers=true."
        )
