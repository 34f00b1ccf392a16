"""The gate's checks, and the verdict that they make together."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Callable, Sequence

from .._base.vocabulary import ErrorCode
from . import exact, timing
from .checks import access, history, itself, paths, routes, same_answers, server, site_prompts, speed
from .records import Baseline, Failed, GateSettings, Inconclusive, Observed, Outcome, Passed
from .requests import CYCLE
from .weights import Weights

Check = Callable[[Observed, Baseline, GateSettings], Outcome]


class When(enum.Flag):
    SERVING = enum.auto()  # the light smoke of a node that has traffic
    UPGRADE = enum.auto()
    ROLLBACK = enum.auto()
    ALWAYS = SERVING | UPGRADE | ROLLBACK


@dataclass(frozen=True)
class Entry:
    """A check goes by the name of its function. One that `asks` has requests with that name as their topic."""

    check: Check
    when: When = When.UPGRADE
    asks: bool = False
    excusable: bool = False  # it doesn't block where the old release failed it too


CHECKS = (
    Entry(routes.survival, When.ALWAYS),
    Entry(routes.completions, When.ALWAYS, asks=True),
    Entry(access.api_key, When.ALWAYS),
    Entry(routes.chat, asks=True, excusable=True),
    Entry(routes.sampling, asks=True, excusable=True),
    Entry(routes.stop_string, asks=True, excusable=True),
    Entry(routes.usage, excusable=True),
    Entry(itself.streaming, asks=True, excusable=True),
    Entry(itself.together, asks=True, excusable=True),
    Entry(itself.cached, When.ALWAYS, asks=True, excusable=True),
    Entry(itself.decode, asks=True, excusable=True),
    Entry(itself.long_decode, asks=True, excusable=True),
    Entry(paths.evidence, When.SERVING | When.UPGRADE),
    Entry(paths.verdicts, When.SERVING | When.UPGRADE),
    Entry(paths.expected_path, When.SERVING | When.UPGRADE),
    Entry(history.baseline),
    Entry(history.canary),
    Entry(history.as_before, When.ROLLBACK),
    Entry(same_answers.same_answers, asks=True),
    Entry(server.model_names),
    Entry(server.context_length),
    Entry(server.routes),
    Entry(server.metrics),
    Entry(server.kv_capacity),
    Entry(speed.first_token),
    Entry(speed.token_time),
    Entry(speed.cache_saving),
    Entry(speed.throughput),
    Entry(site_prompts.site_prompts, asks=True),
)


@dataclass(frozen=True)
class Finding:
    name: str
    outcome: Outcome
    excused: bool = False

    @property
    def blocks(self) -> bool:
        return isinstance(self.outcome, Failed) and not self.excused

    def dump(self) -> dict[str, str]:
        word = {Passed: "passed", Failed: "failed", Inconclusive: "not_judged"}[type(self.outcome)]
        excuse = " The old release failed this check too, so it doesn't block." if self.excused else ""
        return {"name": self.name, "outcome": word, "reason": self.outcome.reason + excuse}


def judge(when: When, observed: Observed, last_good: Baseline, settings: GateSettings) -> list[Finding]:
    findings = []
    for entry in (entry for entry in CHECKS if when & entry.when):
        name, outcome = entry.check.__name__, _outcome(entry, observed, last_good, settings)
        known = entry.excusable and any(name in other.failed for other in (last_good, *observed.canaries))
        findings.append(Finding(name, outcome, excused=known and isinstance(outcome, Failed)))
    return findings


def _outcome(entry: Entry, observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    name = entry.check.__name__
    if observed.died and entry.check is not routes.survival:
        return Inconclusive("The server stopped answering.")
    replies = observed.on(name)
    if errors := [reply for reply in replies if reply.error]:
        return Failed(f"{len(errors)} of {len(replies)} requests failed. For {errors[0].about}: {errors[0].error}")
    if entry.asks and not replies:
        return Inconclusive(f"Not asked: {observed.unasked.get(name, 'it builds on a request that failed')}.")
    return entry.check(observed, last_good, settings)


def baseline(observed: Observed, findings: Sequence[Finding], weights: Weights) -> Baseline:
    """What the next release will be held against."""
    timed = () if observed.shared else observed.replies
    return Baseline(
        model=observed.model,
        weights=weights,
        precision=observed.precision,
        answers={name: reply.got.answer for name, reply in observed.fixed().items() if not name.startswith(CYCLE)},
        first_token_s={size: round(reply.seconds, 4) for size, reply in list(observed.timed().items())[:1] if timed},
        token_s={about: round(seconds, 5) for about, (seconds, _) in timing.streams(timed).items()},
        failed=tuple(finding.name for finding in findings if isinstance(finding.outcome, Failed)),
        wants_key=observed.wants_key,
        profile=timing.with_times(observed.profile, timed),
        decodes=exact.decodes(observed.replies),
    )


def code(findings: Sequence[Finding]) -> ErrorCode:
    """Return the cause that all the checks which block have in common, if they have one."""
    codes = {finding.outcome.code for finding in findings if finding.blocks and isinstance(finding.outcome, Failed)}
    return codes.pop() if len(codes) == 1 else ErrorCode.FAILED


def verdict(findings: Sequence[Finding]) -> str:
    """Why the node must not serve. Empty if it may."""
    blocking = [finding for finding in findings if finding.blocks]
    return " ".join(f"{finding.name}: {finding.outcome.reason}" for finding in blocking)
