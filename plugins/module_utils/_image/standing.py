"""Whether the server has passed its gate. Reads only."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

from .._base.procs import Process
from .._base.settings import fill
from .._base.store import Store
from .._serving.client import Client
from . import instance

WAITING, PASSED, FAILED = "waiting", "passed", "failed"
LOADING, JUDGING = "loading", "judging"


@dataclass(frozen=True)
class Standing:
    state: str
    reason: str


@dataclass(frozen=True)
class GateRecord:
    """How far the gate of one process has come. `result` is as the report shows it."""

    server: Sequence[int] = (0, 0)  # its id and start time
    state: str = ""
    reason: str = ""
    expecting: bool = False  # it had the answers that `expect` hands over
    client: Mapping[str, Any] = field(default_factory=dict)  # how to reach /health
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
        """A failure stays for the life of the process. A pass holds until there are answers to compare with."""
        passed = self.state == PASSED and self.expecting == ("expected" in store.names())
        return (passed or self.state == FAILED) and self.process.alive()


def standing(store: Store) -> Standing:
    record = GateRecord.read(store)
    if record.settled(store):
        if record.state == PASSED and not Client(**record.client).healthy():
            return Standing(WAITING, "The server passed the gate, but doesn't answer /health now.")
        return Standing(record.state, record.reason)
    server = instance.server()
    if server:
        state = record.state if record.process == server else ""
        reasons = {LOADING: "The server is loading.", JUDGING: "The gate is running."}
        return Standing(WAITING, reasons.get(state, "The gate has yet to run."))
    if record.state == FAILED:
        return Standing(FAILED, record.reason)
    if instance.preparing():
        return Standing(WAITING, "`bi100 serve` is checking the cards and probing the kernels.")
    for other in instance.unseen():
        user = "".join(other.status("Uid")[:1])
        return Standing(WAITING, f"The server, process {other.pid}, can't be examined. Run bi100 as its user, {user}.")
    return Standing(WAITING, "No vLLM or SGLang server runs in this container.")
