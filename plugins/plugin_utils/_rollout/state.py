"""The records of a run: the state of each host, and the schedule of waves."""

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
    RETURN = "return"  # put it back in the balancer, since its server was never stopped
    WITHDRAW = "withdraw"  # drain it again: it may have traffic, and has no release to go back to
    LEAVE = "leave"  # do nothing more


class NodeReport(TypedDict, total=False):
    """A node's entry in the report's JSON. Keys of a module's result that are listed here are copied into it."""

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
    """Why a host failed or a run halted."""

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
    """A host's place in a balancer, as its settings give it. Variables call it a `seat`."""

    kind: str
    balancer: tuple[str, str]  # the host from which it is driven, and its address there
    pool: str
    server: str

    def among(self, serving: Serving) -> bool:
        """Return whether this slot's server gets traffic in one of its pools."""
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
        """Whether the host has balancers, and we can read them all. One behind bi100_drain_tasks can't be read."""
        return bool(self.seats) and not self.drain_tasks


@dataclass(frozen=True)
class NodePlan:
    """What the plan found on a node. `HostRun` has it as `survey`."""

    pending: bool = False  # the run has work to do on this node
    restart: bool = False
    reasons: tuple[str, ...] = ()
    generation: str = ""  # the hash of the wanted patched files
    same_release: bool = False  # the wanted release is its last good one
    ends_without_server: bool = False
    resumed: bool = False  # an earlier run left it unfinished, or it is in maintenance
    lock: LockOwner | None = None
    shares: tuple[str, ...] = ()  # the ids of its installs, which other servers may share
    processes: Sequence[str] = ()  # its server's processes; listed only if its files change
    # Other servers that run from those files, each with a `name` and a `message`.
    other_servers: Sequence[Mapping[str, str]] = ()
    state_dir: str = ""
    needs_probe: bool = False
    probe_like: str = ""  # equal for nodes with the same files, shapes and cards, whose probes should agree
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
    """One host's state in one run. `cycle.advance` returns the next state from this one and a step's result."""

    name: str
    job: Job = Job.ROLLOUT
    options: RolloutOptions = field(default_factory=RolloutOptions)
    spared: bool = False  # a rollback skips it, since the last rollout didn't change it
    on_trial: bool = False  # a comparison is now running the candidate release on it
    planned: bool = False
    survey: NodePlan = field(default_factory=NodePlan)
    past: Past = field(default_factory=Past)
    phase: Phase = Phase.PLANNED
    locked: bool = False
    serving: bool = False  # a server answers on its port
    taken_out: bool = False  # before this run, we drained it and didn't put it back
    left_out: bool = False  # before this run, its server was down, or an interrupted run had drained it
    standing: BalancerStatus | None = None  # its latest status in its balancers
    states_before_drain: States | None = None  # in the balancer, before its drain
    was_up: bool = False  # the balancer showed it as up before the drain
    patched: bool = False
    runs_last_good: bool = False  # the server that this run started, or tried to start, is the last good release
    return_begun: bool = False
    last_work: str = ""  # the reported name of the last step that did something with its server
    reached: Goal | None = None  # the release on which it has finished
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
        """Whether the run has finished it with a gated release: the wanted one, or the last good one."""
        return self.phase is Phase.DONE and self.remedy is not Remedy.RETURN and not self.report.get("maintenance")

    @property
    def in_maintenance(self) -> bool:
        """Whether it is in maintenance, and is to stay so. It may be switched off."""
        return bool(self.report.get("maintenance")) and not self.survey.pending

    @property
    def should_be_up(self) -> bool:
        """Whether its balancer must show it as up at its return.

        After a failure, that is required only if the balancer showed it as up before the drain.
        """
        return self.serving and (not self.error or self.was_up)


@dataclass(frozen=True)
class Schedule:
    """A run's waves, and what was known of the whole fleet when they were made."""

    hosts: tuple[str, ...] = ()
    waves: tuple[tuple[str, ...], ...] = ()
    go: bool = False  # the run may proceed beyond the plan
    rollout: str = ""  # the id of an earlier rollout whose work this run finishes
    caught_up: Mapping[str, Stamp] = field(default_factory=dict)  # by host, a rollout that it missed and now gets
    floors: tuple[Floor, ...] = ()
    seats: Mapping[str, Sequence[BackendSlot]] = field(default_factory=dict)
    serving: frozenset[str] = frozenset()  # the hosts that served at the time of the plan
    parked: frozenset[str] = frozenset()
    canary: int = 0  # the number of the first wave that gets traffic
    soak: float = 0
    confirm: bool = False
    pods: Mapping[str, NodeReport] = field(default_factory=dict)  # in a Kubernetes run, pods replace the hosts

    def number(self, host: str) -> int | None:
        """Return the number of the host's wave, from 0."""
        return next((index for index, wave in enumerate(self.waves) if host in wave), None)

    def wave(self, host: str) -> tuple[str, ...]:
        """Return the hosts of this host's wave."""
        return next((wave for wave in self.waves if host in wave), ())

    def is_canary(self, host: str) -> bool:
        """Return whether the host is in the first wave that gets traffic, or in one before it.

        Without waves, as when a role is used alone, every host counts as a canary.
        """
        return not self.waves or any(host in wave for wave in self.waves[: self.canary + 1])
