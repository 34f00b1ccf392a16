"""Whether the server has passed its gate. Reads only."""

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
        """A failure stays for the life of the process. A pass holds until there are answers to compare with."""
        passed = self.state == PASSED and self.expecting == ("expected" in store.names())
        return (passed or self.state == FAILED) and self.process.alive()


def _ailment(record: GateRecord) -> str:
    try:
        client = Client(record.address, record.port, trust=fill(Trust, configuration.values()))
        return "" if client.healthy() else "It doesn't answer /health now."
    except Refusal as refusal:  # such as a certificate that has expired since
        return configuration.worded(refusal)


def standing(store: Store) -> Standing:
    record = GateRecord.read(store)
    if record.settled(store):
        if record.state == PASSED and (ailment := _ailment(record)):
            return Standing(WAITING, f"The server passed the gate. {ailment}")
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
