"""What a run knows: of each host, and of the order in which they go."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, StrEnum
from typing import Any, TypedDict, cast

from ...module_utils._balancers.base import Serving, Standing, States
from ...module_utils._balancers.kinds import KINDS
from ...module_utils._base.past import Past
from ...module_utils._base.settings import fill
from .floors import Floor
from .holder import Holder

Json = dict[str, Any]


def some(names: Sequence[str], shown: int = 5) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if names[shown:] else "")


class Phase(IntEnum):
    """A rollback goes through DRAINED, CHANGING and RETURNED once more."""

    PLANNED = 0
    LOCKED = 1
    DRAINED = 2
    CHANGING = 3
    RETURNED = 4
    DONE = 5


class Remedy(StrEnum):
    ROLL_BACK = "roll_back"
    RETURN = "return"
    LEAVE = "leave"


@dataclass(frozen=True)
class Step:
    lane: str = ""  # its colour on the page's timeline
    enters: Phase | None = None
    needs: Phase = Phase.DRAINED  # before which it moves no host, as in a role that is used alone
    once_tried: bool = False  # a failed attempt may have done half of it


STEPS = {
    "progress lock": Step(enters=Phase.LOCKED, needs=Phase.PLANNED, once_tried=True),
    "progress drain": Step("drain", Phase.DRAINED, needs=Phase.LOCKED),
    **{f"{kind.name} drained": Step("drain") for kind in KINDS},
    "idle": Step("drain"),
    "service stopped": Step("stop", Phase.CHANGING, once_tried=True),
    "patches": Step("patch", Phase.CHANGING, once_tried=True),
    "probe": Step("probe"),
    "service started": Step("start", Phase.CHANGING, once_tried=True),
    "smoke": Step("smoke"),
    "smoke baseline": Step("smoke"),
    "soak watched": Step("smoke"),
    "progress return": Step("return"),
    **{f"{kind.name} restored": Step("return") for kind in KINDS},
    "progress returned": Step("return", Phase.RETURNED),
    "progress done": Step(enters=Phase.DONE, needs=Phase.LOCKED),
    "progress aside": Step(enters=Phase.DONE),
}


class NodeReport(TypedDict, total=False):
    """A node in the report's JSON. A module's result is entered under the keys that it shares with this."""

    outcome: str
    message: str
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
    out_of_service: bool


@dataclass(frozen=True)
class Error:
    kind: str  # refusal, settings, unreachable or failure
    message: str
    final: bool = False  # the node can't be worked on any more: a card is wedged, or the lock was taken

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> Error:
        message = f"{result.get('msg', 'A task failed.')} {result.get('module_stderr', '').strip()[-600:]}".strip()
        return cls(str(result.get("kind", "failure")), message, bool(result.get("wedged") or result.get("locked_out")))


@dataclass(frozen=True)
class Seat:
    """A host's place in a balancer, as its settings give it."""

    kind: str
    balancer: tuple[str, str]  # the host from which it is driven, and its address there
    pool: str
    server: str

    def among(self, serving: Serving) -> bool:
        return any(self.server in servers for pool, servers in serving.items() if self.pool in ("", pool))


@dataclass(frozen=True)
class Wishes:
    """A host's own values of the settings that bear on the whole run."""

    waves: Sequence[str] = ()  # empty where they can't be read
    min_serving: str = "0"
    soak: float = 0
    confirm: bool = False
    skip_refused: bool = False
    unlock: bool = False
    rollback_to: str = "previous"
    plan: str | None = None
    seats: tuple[Seat, ...] = ()


@dataclass(frozen=True)
class Survey:
    """What the plan found on a node."""

    pending: bool = False
    reasons: tuple[str, ...] = ()
    generation: str = ""  # the wanted one
    resumed: bool = False
    lock: Holder | None = None
    shares: tuple[str, ...] = ()  # its installs
    state_dir: str = ""
    probe_like: str = ""
    wanted: str = ""  # a fingerprint of the files and the launch
    endpoint: str = ""  # equal for two hosts on one machine with one port
    engine_answers: object = None  # only the node reads them

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> Survey:
        lock = fill(Holder, result["lock"]) if result["lock"] else None
        lists = {"reasons": tuple(result["plan"]["reasons"]), "shares": tuple(result["shares"])}
        return fill(cls, {**result, **result["plan"], **lists, "lock": lock})


@dataclass(frozen=True)
class HostRun:
    name: str
    job: str = ""  # what the plan was made for
    phase: Phase = Phase.PLANNED
    wishes: Wishes = field(default_factory=Wishes)
    past: Past = field(default_factory=Past)
    spared: bool = False  # by a rollback, since the last rollout didn't change it
    survey: Survey = field(default_factory=Survey)
    serving: bool = False
    left_out: bool = False  # before this run, its server was down, or an interrupted run had drained it
    standing: Standing | None = None
    stood: States | None = None  # in the balancer, before its drain
    was_up: bool = False
    patched: bool = False
    reached: str = ""  # the target at which it is done
    error: Error | None = None
    remedy: Remedy | None = None
    rollback_error: str = ""
    remarks: tuple[str, ...] = ()  # they join the report's notes
    shown: NodeReport = field(default_factory=lambda: NodeReport())

    @property
    def begun(self) -> bool:
        return self.phase >= Phase.DRAINED

    @property
    def out_of_service(self) -> bool:
        return self.phase in (Phase.DRAINED, Phase.CHANGING)

    @property
    def arrived(self) -> bool:
        """The run has left it on a release: the wanted one, or the last good one."""
        return self.phase is Phase.DONE and self.remedy is not Remedy.RETURN and not self.shown.get("maintenance")

    @property
    def aside(self) -> bool:
        """In maintenance, and to stay so. It may be switched off."""
        return bool(self.shown.get("maintenance")) and not self.survey.pending

    @property
    def should_be_up(self) -> bool:
        """A rollback needn't mend what the balancer held against the node before."""
        return self.serving and (not self.error or self.was_up)

    def failing(self, error: Error) -> HostRun:
        """The first failure is the cause. One after it belongs to the rollback."""
        if not self.error:
            return replace(self, error=error)
        if self.remedy is Remedy.ROLL_BACK and not self.rollback_error:
            return replace(self, rollback_error=error.message)
        return self

    def after(self, name: str, target: str, result: Mapping[str, Any], times: Mapping[str, float]) -> HostRun:
        """The host once the step `name` has given this result."""
        step, failed = STEPS.get(name, Step()), result.get("failed")
        moves = self.phase >= step.needs and (step.once_tried or not failed) and not result.get("skipped")
        entered = step.enters if moves else None
        timed = {"step": name, "target": target, **times, "seconds": result.get("seconds")}
        host = replace(
            self,
            phase=entered or self.phase,
            survey=Survey.of(result) if "plan" in result else self.survey,
            past=Past.load(result["past"]) if "past" in result else self.past,
            remarks=tuple(dict.fromkeys((*self.remarks, *result.get("remarks", ())))),
            was_up=self.was_up if self.begun else self.survey.resumed or bool(self.standing and self.standing.up),
            serving=result.get("serving", self.serving),
            left_out=result.get("left_out", self.left_out and entered is not Phase.RETURNED),
            standing=Standing(**result["balancer"]) if "balancer" in result else self.standing,
            stood=result["balancer_before"] if entered is Phase.DRAINED else self.stood,
            patched=self.patched or (name == "patches" and bool(result.get("changed"))),
            reached=target if entered is Phase.DONE else self.reached,
            shown=self._showing({**result, "steps": [*self.shown.get("steps", ()), timed]}),
        )
        return host.failing(Error.of(result)) if failed else host

    def _showing(self, result: Mapping[str, Any]) -> NodeReport:
        """A rollback leaves the failed release's verdicts alone, since they say why it was rolled back."""
        new = {key: value for key, value in result.items() if key in NodeReport.__annotations__}
        if self.error and "checks" in self.shown:
            new.pop("checks", None)
        if self.error and "gate" in new:
            new["rollback_gate"] = new.pop("gate")
        return cast(NodeReport, {**self.shown, **new})


@dataclass(frozen=True)
class Schedule:
    hosts: tuple[str, ...] = ()
    waves: tuple[tuple[str, ...], ...] = ()
    go: bool = False
    rollout: str = ""  # the id of an earlier one whose work this run finishes
    floors: tuple[Floor, ...] = ()
    seats: Mapping[str, Sequence[Seat]] = field(default_factory=dict)
    serving: frozenset[str] = frozenset()  # at the plan
    parked: frozenset[str] = frozenset()
    canary: int = 0  # the number of the first wave that gets traffic
    soak: float = 0
    confirm: bool = False

    def number(self, host: str) -> int | None:
        """Of the host's wave, from 0."""
        return next((at for at, wave in enumerate(self.waves) if host in wave), None)

    def wave(self, host: str) -> tuple[str, ...]:
        return next((wave for wave in self.waves if host in wave), ())

    def is_canary(self, host: str) -> bool:
        """Without waves, as when the role is used alone, no node goes ahead of another."""
        return not self.waves or any(host in wave for wave in self.waves[: self.canary + 1])
