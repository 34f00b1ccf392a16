"""What a run knows: of each host, and of the order in which they go."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any, TypedDict

from ...module_utils._balancers.base import BalancerStatus, Serving, States
from ...module_utils._base.errors import Failure, Refusal
from ...module_utils._base.jobs import TRAITS, Traits
from ...module_utils._base.past import Past, Stamp
from ...module_utils._base.settings import fill
from ...module_utils._base.vocabulary import ErrorCode, Goal, Job
from .floors import Floor
from .holder import LockOwner

Json = dict[str, Any]


class Phase(IntEnum):
    """How far a host has come. A rollback goes through DRAINED, CHANGING and RETURNED once more."""

    PLANNED = 0
    LOCKED = 1
    DRAINED = 2
    CHANGING = 3
    RETURNED = 4
    DONE = 5


class Remedy(StrEnum):
    """What is done about a host that has failed."""

    ROLL_BACK = "roll_back"
    RETURN = "return"  # its server was never stopped
    WITHDRAW = "withdraw"  # it may have traffic, and has nothing to go back to
    LEAVE = "leave"


class NodeReport(TypedDict, total=False):
    """A node in the report's JSON. A module's result is entered under the keys that it shares with this."""

    outcome: str
    message: str
    code: str | None
    wave: int | None
    generation: str | None
    patches: Json
    prefill: Json
    decode: Json
    installs: Json
    plan: Json
    checks: Json
    gate: list[Json]
    rollback_gate: list[Json]
    smoke: Json
    before: Json
    balancer: Json
    steps: list[Json]
    files: list[str]
    drift: list[str]
    lost: list[str]
    notes: list[str]
    findings: list[Json]
    traits: Json
    maintenance: Json | None
    removed: list[str]
    comparison: Json
    out_of_service: bool


@dataclass(frozen=True)
class Error:
    code: ErrorCode
    message: str
    refused: bool = False  # the step changed nothing

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> Error:
        """Return the error of a failed task, which may be one of the site's own."""
        message = f"{result.get('msg', 'A task failed.')} {result.get('module_stderr', '').strip()[-600:]}".strip()
        code = next((code for code in ErrorCode if code == result.get("code")), ErrorCode.FAILED)
        return cls(code, message, result.get("refused") is True)

    @classmethod
    def raised(cls, failure: Failure) -> Error:
        return cls(failure.code, str(failure), isinstance(failure, Refusal))


@dataclass(frozen=True)
class BackendSlot:
    """A host's place in a balancer, as its settings give it."""

    kind: str
    balancer: tuple[str, str]  # the host from which it is driven, and its address there
    pool: str
    server: str

    def among(self, serving: Serving) -> bool:
        """Return whether this seat's server gets traffic in one of its pools."""
        return any(self.server in servers for pool, servers in serving.items() if self.pool in ("", pool))


@dataclass(frozen=True)
class RolloutOptions:
    """A host's own values of the settings that bear on the whole run."""

    waves: Sequence[str] = ()  # empty where they can't be read
    min_serving: str = "0"
    soak: float = 0
    confirm: bool = False
    skip_refused: bool = False
    unlock: bool = False
    rollback_to: str = "previous"
    plan: str | None = None
    compare_rounds: int = 1
    seats: tuple[BackendSlot, ...] = ()
    drain_tasks: str | None = None

    @property
    def balancers_tell_all(self) -> bool:
        """Whether every balancer that the host is behind can be read."""
        return bool(self.seats) and not self.drain_tasks


@dataclass(frozen=True)
class NodePlan:
    """What the plan found on a node."""

    pending: bool = False
    restart: bool = False
    reasons: tuple[str, ...] = ()
    generation: str = ""  # the wanted one
    same_release: bool = False  # the wanted one is its last good one
    ends_without_server: bool = False
    resumed: bool = False
    lock: LockOwner | None = None
    shares: tuple[str, ...] = ()  # its installs
    processes: Sequence[str] = ()  # its server's, where its files change
    other_servers: Sequence[Mapping[str, str]] = ()  # that run from those files, each with a `name` and a `message`
    state_dir: str = ""
    needs_probe: bool = False
    probe_like: str = ""
    wanted: str = ""  # a fingerprint of the files and the launch
    endpoint: str = ""  # equal for two hosts on one machine with one port
    engine_answers: object = None  # only the node reads them

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> NodePlan:
        lock = fill(LockOwner, result["lock"]) if result["lock"] else None
        lists = {"reasons": tuple(result["plan"]["reasons"]), "shares": tuple(result.get("shares", ()))}
        return fill(cls, {**result, **result["plan"], **lists, "lock": lock})


@dataclass(frozen=True)
class HostRun:
    """One host in one run. `cycle.advance` gives the next from this and a step's result."""

    name: str
    job: Job = Job.ROLLOUT
    options: RolloutOptions = field(default_factory=RolloutOptions)
    spared: bool = False  # by a rollback, since the last rollout didn't change it
    on_trial: bool = False  # it works towards the candidate of a comparison
    planned: bool = False
    survey: NodePlan = field(default_factory=NodePlan)
    past: Past = field(default_factory=Past)
    phase: Phase = Phase.PLANNED
    locked: bool = False
    serving: bool = False  # a server answers on its port
    taken_out: bool = False  # before this run, we drained it and didn't put it back
    left_out: bool = False  # before this run, its server was down, or an interrupted run had drained it
    standing: BalancerStatus | None = None
    states_before_drain: States | None = None  # in the balancer, before its drain
    was_up: bool = False
    patched: bool = False
    runs_last_good: bool = False  # the server that this run started, or tried to
    return_begun: bool = False
    last_work: str = ""  # the reported name of the last step that did something with its server
    reached: Goal | None = None  # at which it is done
    error: Error | None = None
    remedy: Remedy | None = None
    remedy_error: Error | None = None
    remarks: tuple[str, ...] = ()  # they join the report's notes
    report: NodeReport = field(default_factory=lambda: NodeReport())

    @property
    def traits(self) -> Traits:
        return TRAITS[self.job]

    @property
    def goal(self) -> Goal:
        """The release that it works towards now."""
        if self.remedy or self.spared:
            return Goal.LAST_GOOD
        return Goal.INVENTORY if self.on_trial else self.traits.goal

    @property
    def begun(self) -> bool:
        """Whether this run has drained it."""
        return self.phase >= Phase.DRAINED

    @property
    def out_of_service(self) -> bool:
        return self.phase in (Phase.DRAINED, Phase.CHANGING)

    @property
    def arrived(self) -> bool:
        """Whether the run has left it on a release: the wanted one, or the last good one."""
        return self.phase is Phase.DONE and self.remedy is not Remedy.RETURN and not self.report.get("maintenance")

    @property
    def in_maintenance(self) -> bool:
        """Whether it is in maintenance, and is to stay so. It may be switched off."""
        return bool(self.report.get("maintenance")) and not self.survey.pending

    @property
    def should_be_up(self) -> bool:
        """Whether its balancer must show it as up at its return.

        A rollback needn't mend what the balancer held against the node before.
        """
        return self.serving and (not self.error or self.was_up)


@dataclass(frozen=True)
class Schedule:
    """A run's waves, and what was known of the whole fleet when they were made."""

    hosts: tuple[str, ...] = ()
    waves: tuple[tuple[str, ...], ...] = ()
    go: bool = False
    rollout: str = ""  # the id of an earlier one whose work this run finishes
    caught_up: Mapping[str, Stamp] = field(default_factory=dict)  # by host, a rollout that it missed and now gets
    floors: tuple[Floor, ...] = ()
    seats: Mapping[str, Sequence[BackendSlot]] = field(default_factory=dict)
    serving: frozenset[str] = frozenset()  # at the plan
    parked: frozenset[str] = frozenset()
    canary: int = 0  # the number of the first wave that gets traffic
    soak: float = 0
    confirm: bool = False
    pods: Mapping[str, NodeReport] = field(default_factory=dict)  # which take the hosts' place in a Deployment's run

    def number(self, host: str) -> int | None:
        """Return the number of the host's wave, from 0."""
        return next((index for index, wave in enumerate(self.waves) if host in wave), None)

    def wave(self, host: str) -> tuple[str, ...]:
        """Return the hosts of this host's wave."""
        return next((wave for wave in self.waves if host in wave), ())

    def is_canary(self, host: str) -> bool:
        """Return whether the host is in the first wave that gets traffic, or in one before it.

        Without waves, as when the role is used alone, no node goes ahead of another.
        """
        return not self.waves or any(host in wave for wave in self.waves[: self.canary + 1])
