"""The results of a probe, which the node stores: a verdict on each kernel, and the contest between the correct ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

from .catalog import Kernel

# How many times as fast a rival must be to take the place of the kernel that serves.
MARGIN = 1.25


class Cause(str, Enum):
    """Why a kernel serves or doesn't, for programs. docs/writing-patches.md describes each."""

    FASTER = "faster"
    POLICY = "policy"
    STAYS = "stays"
    SLOWER = "slower"
    TOO_CLOSE = "too_close"
    HUNG = "hung"
    FAILED_SERVING = "failed_serving"
    WRONG = "wrong"
    CRASHED = "crashed"
    ERROR = "error"
    UNREPEATABLE = "unrepeatable"
    SWITCHED_OFF = "switched_off"
    NO_CONSENT = "no_consent"
    UNAVAILABLE = "unavailable"
    UNPROBED = "unprobed"
    OUT_OF_TIME = "out_of_time"
    HOPELESS = "hopeless"
    NOT_TRIED = "not_tried"
    NOT_NAMED = "not_named"


@dataclass(frozen=True)
class Duel:
    """The best times of two kernels that took turns on one batch."""

    shape_class: str
    ms: Mapping[str, float]  # by kernel


@dataclass(frozen=True)
class Contest:
    """The ranking of the kernels for each class of shape. Any node with the same `entrants` can reuse it."""

    entrants: str  # a hash of the kernels, their verdicts, the shapes and the settings
    outputs: Mapping[str, str]  # checksums of what the site's functions computed, by input
    rankings: Mapping[str, Sequence[str]]  # by class: the winner, then those that take a call that it declines
    duels: Sequence[Duel] = ()

    @classmethod
    def from_record(cls, record: Mapping) -> Contest:
        duels = [Duel(duel["shape_class"], duel["ms"]) for duel in record["duels"]]
        return cls(record["entrants"], record["outputs"], record["rankings"], duels)


@dataclass(frozen=True)
class Verdict:
    """What a probe found of one kernel: whether it is right, and how fast it is."""

    verdict: str
    reason: str = ""
    timings: Mapping[str, float] = field(default_factory=dict)  # milliseconds by class, scaled to its largest shape
    launches: Mapping[str, Sequence[float]] = field(default_factory=dict)  # as measured, on growing shapes
    # By class: the work of its largest shape; see `shapes.pairs`.
    pairs: Mapping[str, float] = field(default_factory=dict)
    cause: str = ""  # a Cause, where there is more to say than the verdict
    # A checksum of its output for a prompt's last block. It is empty if a hit in the prefix cache changes that output.
    tail: str = ""
    # Only for a site's kernel: checksums of its outputs, by input.
    outputs: Mapping[str, str] = field(default_factory=dict)
    contest: Contest | None = None  # only in the last resort's verdict

    @classmethod
    def from_record(cls, record: Mapping) -> Verdict:
        """Return the verdict in a stored record.

        Fields may be missing: the node itself writes the verdict on a kernel that hung or crashed, and earlier releases
        stored fewer.
        """
        timings = record.get("timings") or {}
        return cls(
            verdict=record["verdict"],
            reason=record.get("reason") or "",
            timings={name: float(ms) for name, ms in timings.items()},
            launches=record.get("launches") or {},
            pairs=record.get("pairs") or {},
            cause=record.get("cause") or "",
            tail=record.get("tail") or "",
            outputs=record.get("outputs") or {},
            contest=Contest.from_record(record["contest"]) if record.get("contest") else None,
        )

    @property
    def is_ok(self) -> bool:
        return self.verdict == "ok"

    def __str__(self) -> str:
        return f"{self.verdict} ({self.reason})" if self.reason else self.verdict


Verdicts = Mapping[Kernel, Verdict]  # the first is the last resort's
