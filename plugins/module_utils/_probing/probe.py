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
_TRANSIENT = ("not_tried", "unavailable")  # verdicts that hold only for this run, and so are never stored


@dataclass(frozen=True)
class Probe:
    """Runs checks in the engine's interpreter, and remembers the kernels that hang or crash.

    A check is a Python module, named by a patch, that tries kernels and reports a verdict on each.
    """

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
        """Fail unless each card does some arithmetic correctly and in time. A card that doesn't is recorded as wedged.

        Asking the driver wouldn't do, since it still lists a card that no longer computes.
        """
        card = ""
        deadlines = replace(self.deadlines, run=self.card_timeout)
        for event in self._events(["-c", self.card_script], {"cards": self.cards}, deadlines):
            card = event.get("card", card)
            waiting.say(f"checking {card.lower() or 'the cards'}")
            hung_or_wrong = event["event"] == "hung" or event.get("passed") is False
            if card and hung_or_wrong:
                self.store.save("wedged", {"boot_id": procs.boot_id(), "card": card})
                raise Failure(
                    f"{card} is wedged: {event['reason']}. The node stays out of service until it is rebooted.",
                    code=ErrorCode.WEDGED_CARD,
                )
            if hung_or_wrong or event["event"] == "crashed":
                raise Failure(f"The card check failed: {event['reason']}")

    def settle_reboot(self) -> None:
        """If the node rebooted while a kernel was being tried, store the verdict `hung` for that kernel.

        In any case, remove the record of which kernel was being tried.
        """
        trying = self.store.load("trying")
        if trying and trying["boot_id"] != procs.boot_id():
            self.runtime.keep(
                Verdict({**trying["kernel"], "verdict": "hung", "reason": "the node went down during its probe"})
            )
        self.store.remove("trying")

    def run(self, module: str, request: Mapping[str, Any], budget: float) -> dict[str, Any]:
        """Run one check to its end and store its verdicts. Return its outcome, with the verdicts as `kernels`."""
        attempts = self.follow(module, request, budget, keep=True)
        events = attempts[-1]
        done = events[-1]
        # A check may send a kernel's verdict a second time, with more fields. The last one counts.
        verdicts = {verdict["fingerprint"]: verdict for verdict in of_kind("verdict", events)}
        result = {key: done.get(key) for key in ("passed", "path", "reason")}
        if done.get("changes"):
            result["changes"] = done["changes"]
        return {**result, "kernels": list(verdicts.values())}

    def follow(self, module: str, request: Mapping[str, Any], budget: float, keep: bool) -> list[list[Event]]:
        """Run a check, and return the events of each attempt. The very last event is always `done`.

        If a kernel hangs or crashes the check, that verdict is stored and the check starts again, now knowing the
        verdict. After a hang the cards are checked first. Other verdicts are stored only with `keep`. `budget` is the
        seconds for all attempts together.
        """
        deadline = time.monotonic() + budget
        fatal_kernels: set[str] = set()  # their fingerprints
        attempts = []
        while True:
            known = {name: verdict.fields for name, verdict in self.runtime.verdicts().items()}
            hung = [*request["hung"], *self.runtime.hung()]
            seconds_left = max(0, deadline - time.monotonic())
            next_request = {**request, "known": known, "hung": hung, "budget": seconds_left}
            events, trying = self._run_check_once(module, next_request, keep)
            attempts.append(events)
            last = events[-1]
            if last["event"] == "done":
                return attempts
            if not trying or trying["fingerprint"] in fatal_kernels:
                events.append({"event": "done", "passed": False, "reason": f"{last['event']}: {last['reason']}"})
                return attempts
            fatal_kernels.add(trying["fingerprint"])
            self.runtime.keep(Verdict({**trying, "verdict": last["event"], "reason": last["reason"]}))
            self.store.remove("trying")
            if last["event"] == "hung":
                self.check_cards()

    def _run_check_once(
        self, module: str, request: Mapping[str, Any], keep: bool
    ) -> tuple[list[Event], dict[str, Any]]:
        """Run a check once. Return its events, and the kernel that it began and didn't finish, if any.

        The kernel being tried is also recorded on disk, so that `settle_reboot` can blame it if the node goes down.
        """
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
                if keep and _is_worth_keeping(fields, request["known"]):
                    self.runtime.keep(Verdict(fields))
                self.store.remove("trying")
        return events, trying


def _is_worth_keeping(verdict: Mapping[str, Any], known: Mapping[str, Any]) -> bool:
    """Return whether a verdict will hold after this run, and says something new."""
    return verdict["verdict"] not in _TRANSIENT and verdict != known.get(verdict["fingerprint"])


def _fields(event: Event) -> dict[str, Any]:
    """Return an event without the keys that every event has."""
    return {key: value for key, value in event.items() if key not in ("event", "format")}


def of_kind(kind: str, events: Iterable[Event]) -> list[dict[str, Any]]:
    """Return the fields of the events of one kind."""
    return [_fields(event) for event in events if event["event"] == kind]
