"""Check the cards and try kernels, each in a child process, and keep the verdicts."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Any, Iterable, Mapping, Sequence

from .._base import procs, waiting
from .._base.errors import Failure
from .._base.machine import Interpreter, Machine
from .._base.store import Store
from .._base.vocabulary import ErrorCode
from . import child
from .child import Deadlines
from .records import Verdict
from .verdicts import Runtime

Event = Mapping[str, Any]
_PASSING = ("not_tried", "unavailable")  # true of this run only, so never kept


@dataclass(frozen=True)
class Probe:
    machine: Machine
    store: Store
    runtime: Runtime
    interpreter: Interpreter
    deadlines: Deadlines
    card_script: str
    card_timeout: float
    cards: int

    def _events(self, arguments: Sequence[str], request: Mapping[str, Any], deadlines: Deadlines) -> Any:
        command = [self.interpreter.python, *arguments]
        return child.events(self.machine, command, self.interpreter.context, request, deadlines)

    def check_cards(self) -> None:
        """A wedged card is still listed by its driver. Only arithmetic with a deadline tells."""
        card = ""
        deadlines = replace(self.deadlines, run=self.card_timeout)
        for event in self._events(["-c", self.card_script], {"cards": self.cards}, deadlines):
            card = event.get("card", card)
            waiting.say(f"checking {card.lower() or 'the cards'}")
            if card and (event["event"] == "hung" or event.get("passed") is False):
                self.store.save("wedged", {"boot_id": procs.boot_id(), "card": card})
                raise Failure(
                    f"{card} is wedged: {event['reason']}. The node stays out of service until it is rebooted.",
                    code=ErrorCode.WEDGED_CARD,
                )
            if event["event"] in ("hung", "crashed") or event.get("passed") is False:
                raise Failure(f"The card check failed: {event['reason']}")

    def settle_reboot(self) -> None:
        """A kernel that was running when the node went down took the node with it."""
        trying = self.store.load("trying")
        if trying and trying["boot_id"] != procs.boot_id():
            self.runtime.keep(
                Verdict({**trying["kernel"], "verdict": "hung", "reason": "the node went down during its probe"})
            )
        self.store.remove("trying")

    def run(self, module: str, request: Mapping[str, Any], budget: float) -> dict[str, Any]:
        """Run one check to its end, and keep its verdicts."""
        events = self.follow(module, request, budget, keep=True)[-1]
        done = events[-1]
        # A check may give a kernel's verdict again, with more in it.
        verdicts = {each["fingerprint"]: each for each in of_kind("verdict", events)}
        result = {key: done.get(key) for key in ("passed", "path", "reason")}
        if done.get("changes"):
            result["changes"] = done["changes"]
        return {**result, "kernels": list(verdicts.values())}

    def follow(self, module: str, request: Mapping[str, Any], budget: float, keep: bool) -> list[list[Event]]:
        """The events of each attempt: a program is started again after each kernel that takes it down.

        The last event is `done`. Such a kernel's verdict is always kept, and the others only with `keep`.
        """
        deadline = time.monotonic() + budget
        lost: set[str] = set()
        attempts = []
        while True:
            known = {name: each.fields for name, each in self.runtime.verdicts().items()}
            hung = [*request["hung"], *self.runtime.hung()]
            asked = {**request, "known": known, "hung": hung, "budget": max(0, deadline - time.monotonic())}
            events, trying = self._attempt(module, asked, keep)
            attempts.append(events)
            last = events[-1]
            if last["event"] == "done":
                return attempts
            if not trying or trying["fingerprint"] in lost:
                events.append({"event": "done", "passed": False, "reason": f"{last['event']}: {last['reason']}"})
                return attempts
            lost.add(trying["fingerprint"])
            self.runtime.keep(Verdict({**trying, "verdict": last["event"], "reason": last["reason"]}))
            self.store.remove("trying")
            if last["event"] == "hung":
                self.check_cards()

    def _attempt(self, module: str, request: Mapping[str, Any], keep: bool) -> tuple[list[Event], dict[str, Any]]:
        """The child's events, and the kernel that it had begun and not finished."""
        trying: dict[str, Any] = {}
        events = []
        for event in self._events(["-m", module], request, self.deadlines):
            events.append(event)
            fields = _fields(event)
            if event["event"] == "begin":
                trying = fields
                waiting.say(f"trying the kernel {fields.get('kernel', 'of ' + module)}")
                self.store.save("trying", {"boot_id": procs.boot_id(), "kernel": trying})
            elif event["event"] == "verdict":
                trying = {}
                if keep and fields["verdict"] not in _PASSING and fields != request["known"].get(fields["fingerprint"]):
                    self.runtime.keep(Verdict(fields))
                self.store.remove("trying")
        return events, trying


def _fields(event: Event) -> dict[str, Any]:
    return {key: value for key, value in event.items() if key not in ("event", "format")}


def of_kind(kind: str, events: Iterable[Event]) -> list[dict[str, Any]]:
    return [_fields(event) for event in events if event["event"] == kind]
