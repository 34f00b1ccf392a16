"""Tell whether the server has passed its gate, from the stored record. Nothing here starts the gate."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

from .._base.errors import Refusal
from .._base.procs import Process
from .._base.settings import fill
from .._base.store import Store
from .._serving.client import Client
from .._serving.settings import Trust
from . import configuration, instance

WAITING = "waiting"
PASSED = "passed"
FAILED = "failed"
# Only a `GateRecord` has these two states.
LOADING = "loading"
JUDGING = "judging"


@dataclass(frozen=True)
class Readiness:
    """Whether the server has passed, has failed or is still waiting, and why."""

    state: str
    reason: str


@dataclass(frozen=True)
class GateRecord:
    """How far the gate of one server process has come. `result` holds the gate's findings, as in a report."""

    server: Sequence[int] = (0, 0)  # its id and start time
    state: str = ""
    reason: str = ""
    expecting: bool = False  # the gate compared with answers from `bi100 expect`
    address: str = ""
    port: int = 0
    result: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, store: Store) -> GateRecord:
        return fill(cls, store.load("gate"))

    def write(self, store: Store) -> None:
        store.save("gate", vars(self))

    @property
    def process(self) -> Process:
        return Process(*self.server)

    def settled(self, store: Store) -> bool:
        """Return whether the gate has a result that still holds.

        A result holds only while its server process lives. A pass also stops holding when `bi100 expect` hands over
        answers that the gate hasn't compared with.
        """
        passed = self.state == PASSED and self.expecting == ("expected" in store.names())
        return (passed or self.state == FAILED) and self.process.alive()


def _why_unhealthy(record: GateRecord) -> str:
    """Return why the server doesn't count as healthy now, or nothing if it does."""
    try:
        client = Client(record.address, record.port, trust=fill(Trust, configuration.values()))
        return "" if client.healthy() else "It doesn't answer /health now."
    except Refusal as refusal:  # such as a certificate that has expired since
        return configuration.message_for_user(refusal)


def standing(store: Store) -> Readiness:
    """Return whether the server has passed its gate, has failed it or is waiting, and why.

    A server that has passed, but doesn't answer /health now, counts as waiting.
    """
    record = GateRecord.read(store)
    if record.settled(store):
        if record.state == PASSED and (problem := _why_unhealthy(record)):
            return Readiness(WAITING, f"The server passed the gate. {problem}")
        return Readiness(record.state, record.reason)
    server = instance.server()
    if server:
        state = record.state if record.process == server else ""
        reasons = {LOADING: "The server is loading.", JUDGING: "The gate is running."}
        return Readiness(WAITING, reasons.get(state, "The gate has yet to run."))
    if record.state == FAILED:
        return Readiness(FAILED, record.reason)
    if instance.preparing():
        return Readiness(WAITING, "`bi100 serve` is checking the cards and probing the kernels.")
    if unseen := instance.unseen():
        other = unseen[0]
        user = "".join(other.status("Uid")[:1])
        return Readiness(WAITING, f"The server, process {other.pid}, can't be examined. Run bi100 as its user, {user}.")
    return Readiness(WAITING, "No vLLM or SGLang server runs in this container.")
