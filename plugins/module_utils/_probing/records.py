"""What probing is told, and what it keeps."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

from .._base import procs
from .._base.settings import fill
from .._base.store import Store, fingerprint


@dataclass(frozen=True)
class ProbeSettings:
    probe_risky_kernels: bool
    probe_again: bool
    probe_budget: float
    model: Mapping[str, Any]
    compile_timeout: float
    run_timeout: float
    card_timeout: float

    def key(self, generation: str, launch: str) -> str:
        """Return a hash of whatever makes a probe's results stale. Nodes store it, so the same input must keep it."""
        return fingerprint([generation, launch, self.probe_risky_kernels, self.model])


@dataclass(frozen=True)
class Verdict:
    """What a probe found of one kernel. A check may add fields of its own, so all are kept as it sent them."""

    fields: Mapping[str, Any]

    @property
    def fingerprint(self) -> str:
        return str(self.fields.get("fingerprint"))

    @property
    def verdict(self) -> str:
        return str(self.fields["verdict"])


@dataclass(frozen=True)
class ProbeRecord:
    """The last probe. `checks` are as the report shows them, and `used` has the fingerprints of all probes so far."""

    key: str = ""
    checks: Mapping[str, Any] = field(default_factory=dict)
    used: Sequence[str] = ()
    shapes: Mapping[str, Any] | None = None  # those that it was made for
    grounds: Mapping[str, str] | None = None  # hashes of what its choice of kernels rests on

    @classmethod
    def read(cls, store: Store) -> ProbeRecord:
        return fill(cls, store.load("probe"))

    def dump(self) -> dict[str, Any]:
        """Return the stored form. Only the record of a probe that has a key keeps its empty fields."""
        if self.key:
            return {name: value for name, value in vars(self).items() if value is not None}
        return {name: value for name, value in vars(self).items() if value}

    def write(self, store: Store) -> None:
        store.save("probe", self.dump())

    def verdicts(self) -> dict[str, Verdict]:
        """Return the verdicts of all checks, by fingerprint."""
        kernels = (kernel for check in self.checks.values() for kernel in check["kernels"])
        return {kernel["fingerprint"]: Verdict(kernel) for kernel in kernels}

    def contests(self) -> list[dict[str, Any]]:
        return [verdict.fields["contest"] for verdict in self.verdicts().values() if verdict.fields.get("contest")]


def wedged_card(store: Store) -> str:
    """Return the card that a check has found wedged since the last boot, if any."""
    record = store.load("wedged")
    return record["card"] if record.get("boot_id") == procs.boot_id() else ""
