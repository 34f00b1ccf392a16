"""The settings of a probe, which tries the attention kernels on a node, and the results that it stores."""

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
        """Return a hash of the inputs whose change makes a probe's results stale.

        `generation` is the hash of the patched files. Nodes store the key, so later versions of the collection must
        compute the same one from the same inputs.
        """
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
    """The stored result of a server's last probe."""

    key: str = ""  # see `ProbeSettings.key`. Empty if the probe didn't pass
    checks: Mapping[str, Any] = field(default_factory=dict)  # each check's result, as the report shows it
    used: Sequence[str] = ()  # the fingerprints of the kernels that this probe or any earlier one judged
    shapes: Mapping[str, Any] | None = None  # the model's shapes, with which the kernels were tried
    grounds: Mapping[str, str] | None = None  # a hash of each input that can change the choice of kernels

    @classmethod
    def read(cls, store: Store) -> ProbeRecord:
        return fill(cls, store.load("probe"))

    def dump(self) -> dict[str, Any]:
        """Return the stored form. It omits the fields that are None, and if there is no `key`, all empty ones."""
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
        """Return the results of the contests, in which the probe timed the correct kernels against each other."""
        return [verdict.fields["contest"] for verdict in self.verdicts().values() if verdict.fields.get("contest")]


def wedged_card(store: Store) -> str:
    """Return the card that a check has found wedged since the last boot, if any."""
    record = store.load("wedged")
    return record["card"] if record.get("boot_id") == procs.boot_id() else ""
