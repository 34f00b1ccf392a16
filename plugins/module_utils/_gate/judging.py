"""The gate's checks, and the verdict that they make together."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, replace
from typing import Callable, Sequence

from .._base.vocabulary import ErrorCode
from . import exact, timing
from .checks import access, history, itself, paths, routes, rows, same_answers, server, site_prompts, speed
from .records import Baseline, Difference, Failed, GateSettings, Inconclusive, Observed, Outcome, Passed, failed
from .requests import REPEATED_TEXT
from .rows import KINDS_THAT_MAY_KILL
from .weights import Weights

Check = Callable[[Observed, Baseline, GateSettings], Outcome]
UNSENT = "survival."  # in bi100_accept, this prefix and a request's key keep that request from being sent
# The plan refuses to drop a parser unless bi100_accept has one of these names. Such a name also accepts the gate's
# differences that match its pattern, since they follow from losing the parser.
FOLLOWS = {"tool_parser": r".*tool.*", "reasoning_parser": r".*(reasoning|thinking).*"}


class When(enum.Flag):
    """The occasions on which a check is made."""

    SERVING = enum.auto()  # the smoke test of a node that has traffic
    UPGRADE = enum.auto()
    ROLLBACK = enum.auto()
    ALWAYS = SERVING | UPGRADE | ROLLBACK


@dataclass(frozen=True)
class Entry:
    """A check, and how it is applied. The check's name is that of its function."""

    check: Check
    when: When = When.UPGRADE
    asks: bool = False  # it has requests of its own, whose topic is its name. It fails if one of them does
    excusable: bool = False  # a failure doesn't block where the old release failed the same request in the same way
    compares: bool = False  # it compares the server with another one, such as the old release


CHECKS = (
    Entry(routes.survival, When.ALWAYS),
    Entry(routes.completions, When.ALWAYS, asks=True),
    Entry(rows.embeddings, When.ALWAYS),
    Entry(access.api_key, When.ALWAYS),
    Entry(routes.chat, asks=True, excusable=True),
    Entry(routes.sampling, asks=True, excusable=True),
    Entry(rows.stop_string, excusable=True),
    Entry(routes.usage, excusable=True),
    Entry(itself.streaming, asks=True, excusable=True),
    Entry(itself.together, asks=True, excusable=True),
    Entry(itself.cached, When.ALWAYS, asks=True, excusable=True),
    Entry(itself.decode, asks=True, excusable=True),
    Entry(itself.long_decode, asks=True, excusable=True),
    Entry(paths.evidence, When.SERVING | When.UPGRADE),
    Entry(paths.verdicts, When.SERVING | When.UPGRADE),
    Entry(paths.expected_path, When.SERVING | When.UPGRADE),
    Entry(rows.survey, compares=True),
    Entry(history.baseline, compares=True),
    Entry(history.canary, compares=True),
    Entry(history.as_before, When.ROLLBACK, compares=True),
    Entry(same_answers.same_answers, asks=True, compares=True),
    Entry(server.model_names, compares=True),
    Entry(server.context_length, compares=True),
    Entry(server.routes, compares=True),
    Entry(server.metrics, compares=True),
    Entry(server.kv_capacity, compares=True),
    Entry(speed.first_token, compares=True),
    Entry(speed.token_time, compares=True),
    Entry(speed.cache_saving, compares=True),
    Entry(speed.throughput, compares=True),
    Entry(site_prompts.site_prompts),
)
# These apply only to a server with prefill_dispatch.
_PREFILL_DISPATCH_CHECKS = (paths.evidence, paths.verdicts, paths.expected_path)


@dataclass(frozen=True)
class Finding:
    """The result of one check."""

    name: str
    outcome: Outcome
    excused: bool = False  # it failed only as the old release or the canary did, so it doesn't block
    faults: tuple[str, ...] = ()  # the keys of the failures that are wrong on any server, whatever the old one did
    only_differs: bool = False  # the server isn't faulty, and fails only by differing from another one

    @property
    def blocks(self) -> bool:
        return isinstance(self.outcome, Failed) and not self.excused

    def dump(self) -> dict[str, str]:
        word = {Passed: "passed", Failed: "failed", Inconclusive: "not_judged"}[type(self.outcome)]
        excuse = " The old release failed in the same way, so it doesn't block." if self.excused else ""
        gap = {"gap": self.outcome.gap.value} if isinstance(self.outcome, Inconclusive) else {}
        return {"name": self.name, "outcome": word, "reason": self.outcome.reason + excuse, **gap}


def judge(when: When, observed: Observed, last_good: Baseline, settings: GateSettings) -> list[Finding]:
    """Run the checks that apply at this point, and return a finding for each."""
    entries = [entry for entry in CHECKS if when & entry.when]
    if observed.generates:
        entries = [entry for entry in entries if entry.check is not rows.embeddings]
    has_prefill_dispatch = bool(observed.dispatches or observed.prefill.ranks)
    if not has_prefill_dispatch and settings.expect_path == "any":
        entries = [entry for entry in entries if entry.check not in _PREFILL_DISPATCH_CHECKS]
    if observed.died:
        death = Failed(observed.died + _advice_to_leave_out(observed, last_good))
        unjudged = Inconclusive("The server stopped answering.")
        return [
            Finding(entry.check.__name__, death if entry.check is routes.survival else unjudged) for entry in entries
        ]
    return [_judge_check(entry, when, observed, last_good, settings) for entry in entries]


def _advice_to_leave_out(observed: Observed, last_good: Baseline) -> str:
    """Return advice on leaving out the request that killed the server, if the old release was never surveyed.

    Without that history, nothing shows whether the release or the engine itself is to blame.
    """
    keys = [key for key in observed.fatal if key in observed.unreached]
    if last_good.surveyed or not keys:
        return ""
    name = next((kind for kind, alike in KINDS_THAT_MAY_KILL.items() if keys[0] in alike), keys[0])
    return f" If no client of yours sends that, leave it out with -e bi100_accept={UNSENT}{name}."


def _judge_check(entry: Entry, when: When, observed: Observed, last_good: Baseline, settings: GateSettings) -> Finding:
    """Run one check, and sort its failures into those that are excused, are accepted, or block.

    A flaw is a failure that is wrong on any server, as opposed to a mere difference from another server. It is excused
    if the last good release or a canary had the same flaw. Any other failure blocks, unless `bi100_accept` names it. A
    check that is neither `excusable` nor `compares`, and has no flaw, keeps its outcome as it is.
    """
    name = entry.check.__name__
    outcome = _run_check(entry, observed, last_good, settings)
    flaws = list(rows.flaws(observed, name))
    differences = [*_differences(outcome), *flaws]
    if entry.excusable:
        flaws = differences
    if not differences or not (flaws or entry.compares):
        return Finding(name, outcome)

    faults = tuple(sorted({f"{name}: {flaw.key}" for flaw in flaws}))
    known = {fault for other in (last_good, *observed.canaries) for fault in other.faults}
    if when is not When.UPGRADE and name in last_good.failed and not last_good.faults:
        # This is the last good release itself. Its record is of an older kind, which names only the failed checks.
        known.update(faults)
    excused = [flaw for flaw in flaws if f"{name}: {flaw.key}" in known]
    new = [difference for difference in differences if difference not in excused]
    blocking = [difference for difference in new if not _is_accepted(difference, name, settings.accept)]
    if not new:
        return Finding(name, failed(excused), excused=True, faults=faults)
    if not blocking:
        return Finding(name, Inconclusive(f"Accepted by bi100_accept. {failed(new).reason}"), faults=faults)
    failure = failed(blocking, outcome.preamble if isinstance(outcome, Failed) else "")
    names = dict.fromkeys([*settings.accept, *(difference.name or name for difference in blocking)])
    advice = f" To accept that for one run, add -e bi100_accept={','.join(names)}." if when is When.UPGRADE else ""
    is_sound = not any(difference in flaws or difference.is_error for difference in blocking)
    return Finding(name, replace(failure, reason=failure.reason + advice), faults=faults, only_differs=is_sound)


def _differences(outcome: Outcome) -> Sequence[Difference]:
    """Return a failure's differences, or one made of its reason if it lists none. Other outcomes have none."""
    if not isinstance(outcome, Failed):
        return ()
    return outcome.differences or [
        Difference(name="", words=outcome.reason, of_answer=outcome.code is ErrorCode.OTHER_ANSWERS)
    ]


def _is_accepted(difference: Difference, check: str, accept: Sequence[str]) -> bool:
    follows = any(re.fullmatch(FOLLOWS[name], difference.name) for name in accept if name in FOLLOWS)
    return check in accept or difference.name in accept or follows


def _run_check(entry: Entry, observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Run one check, unless its own requests have failed or were never sent."""
    name = entry.check.__name__
    replies = observed.on(name)
    errors = [reply for reply in replies if reply.error]
    if entry.asks and errors:
        return failed(
            [
                Difference(
                    name="",
                    words=f"For {reply.about}: {reply.error}",
                    key=f"{reply.about} status {reply.status}",
                    is_error=True,
                )
                for reply in errors
            ],
            f"{len(errors)} of {len(replies)} requests failed. ",
        )
    if entry.asks and not replies:
        return observed.not_asked(name, "it builds on a request that failed")
    return entry.check(observed, last_good, settings)


def keys_to_skip(before: Sequence[Baseline], settings: GateSettings) -> set[str]:
    """Return the keys of the requests that must not be sent to a server.

    Those are the requests that `bi100_accept` leaves out, and those that killed an earlier server or were left untried
    by its death. `before` has the records of those servers.
    """
    left_out = {name[len(UNSENT) :] for name in settings.accept if name.startswith(UNSENT)}
    alike = [keys for kind, keys in KINDS_THAT_MAY_KILL.items() if kind in left_out]
    keys = left_out.union(*alike, *({*other.fatal, *other.unreached} for other in before))
    # The prompts of the check `cached` are always sent, since they make the workers record a read of the cache.
    return {key for key in keys if not key.startswith("cached: ")}


def _deaths(observed: Observed, before: Sequence[Baseline]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the keys of the requests that are known to kill a server, and of those left untried by a death."""
    # If a risky request killed the server, the risky ones that were still to come may kill for the same reason, so they
    # count as untried. Only the keys of the gate's ordinary requests contain ": " (see `Reply.key`).
    died_of_a_row = any(": " not in key for key in observed.fatal)
    untried = {*observed.withheld, *(observed.unreached if died_of_a_row else ())}
    fatal = {*observed.fatal, *(key for other in before for key in other.fatal if key in untried)}
    return tuple(sorted(fatal)), tuple(sorted(untried - fatal))


def baseline(
    observed: Observed, findings: Sequence[Finding], weights: Weights, before: Sequence[Baseline] = ()
) -> Baseline:
    """Return the record with which the next release is compared.

    `before` has the earlier records that caused requests to be withheld, whose fatal requests are carried over. Times
    are left out if other clients used the server meanwhile.
    """
    fatal, unreached = _deaths(observed, before)
    timed = () if observed.shared else observed.replies
    return Baseline(
        model=observed.model,
        weights=weights,
        precision=observed.precision,
        answers={
            name: reply.got.answer
            for name, reply in observed.fixed_replies().items()
            if not name.startswith(REPEATED_TEXT)
        },
        first_token_s={size: round(reply.seconds, 4) for size, reply in list(observed.timed().items())[:1] if timed},
        token_s={about: round(seconds, 5) for about, (seconds, _) in timing.streams(timed).items()},
        failed=tuple(finding.name for finding in findings if finding.faults),
        faults=tuple(fault for finding in findings for fault in finding.faults),
        rows=observed.rows if observed.fixed_replies() or not observed.generates else {},
        surveyed=observed.surveyed and not observed.withheld,
        fatal=fatal,
        unreached=unreached,
        wants_key=observed.wants_key,
        profile=timing.with_times(observed.profile, timed),
        decodes=exact.decodes(observed.replies),
    )


def code(findings: Sequence[Finding]) -> ErrorCode:
    """Return the error code that all blocking checks share, or the general `FAILED` if they differ."""
    codes = {finding.outcome.code for finding in findings if finding.blocks and isinstance(finding.outcome, Failed)}
    return codes.pop() if len(codes) == 1 else ErrorCode.FAILED


def only_differs(findings: Sequence[Finding]) -> bool:
    """Return whether every blocking check failed only on a difference from another server, and not on a fault."""
    return all(finding.only_differs for finding in findings if finding.blocks)


def verdict(findings: Sequence[Finding]) -> str:
    """Return why the node must not serve, or an empty string if it may."""
    blocking = [finding for finding in findings if finding.blocks]
    return " ".join(f"{finding.name}: {finding.outcome.reason}" for finding in blocking)
