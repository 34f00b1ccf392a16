"""Check that the replies to the survey's rows are right in themselves, and match the old release's."""

from __future__ import annotations

from ..._base.vocabulary import Gap
from .. import agreement, comparison
from ..records import (
    Baseline,
    Difference,
    GateSettings,
    Inconclusive,
    Observed,
    Outcome,
    Passed,
    Recorded,
    failed,
    is_refusal,
)


def flaws(observed: Observed, check: str) -> list[Difference]:
    """Return what is wrong with the rows that are `required` for this check. A 4xx means an unsupported feature."""
    problems = []
    for record in observed.rows.values():
        if record.required != check or is_refusal(record.status):
            continue
        if record.error:
            problems.append(Difference(record.row, f"`{record.name}`: {record.error}", record.fault))
        elif record.unmet:
            problems.append(Difference(record.row, f"`{record.name}`: {record.unmet}.", record.fault))
    return problems


def miscounts(observed: Observed) -> list[Difference]:
    """Return what is wrong with the usage of the plain rows, which every server gets."""
    records = [record for record in observed.rows.values() if record.row == "plain" and record.miscount]
    return [
        Difference(name="", words=f"For `{record.name}`, {record.miscount}.", key=f"{record.name} usage")
        for record in records
    ]


def record_for(observed_model: str, last_good: Baseline, peers: tuple[Baseline, ...]) -> Baseline:
    """Return the record to compare the rows with: the node's own, or else the fullest of a peer with this model."""
    if last_good.rows:
        return last_good
    alike = [peer for peer in peers if peer.model == observed_model]
    return max(alike, key=lambda peer: len(peer.rows), default=last_good)


def pairs(observed: Observed, other: Baseline) -> list[tuple[Recorded, Recorded]]:
    """Return the old and the new reply to each request that both servers were sent."""
    both = [(other.rows[name], new) for name, new in observed.rows.items() if name in other.rows]
    return [(old, new) for old, new in both if old.asked == new.asked]


def differences(observed: Observed, other: Baseline, settings: GateSettings) -> list[Difference]:
    """Return what the server does worse than the record `other`, over all rows."""
    limit = agreement.tolerance(settings, observed.precision, other.precision)
    return [
        difference
        for old, new in pairs(observed, other)
        for difference in comparison.differences(old, new, limit)
        if not (difference.of_answer and (old.dated or new.dated))
    ]


def survey(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that the server does all that the old release did for the rows."""
    other = record_for(observed.model, last_good, observed.peers)
    # The check `baseline` compares the numbers of a server that doesn't generate.
    judges_answers = observed.generates and other.model == observed.model and not settings.accept_answers
    problems = differences(observed, other, settings)
    if not judges_answers:
        problems = [difference for difference in problems if not difference.of_answer]
    if last_good.answers and not observed.generates:
        problems.append(Difference("generation", "The old release generated text, and this one doesn't."))
    if last_good.has_answered and not last_good.answers and observed.generates:
        problems.append(Difference("generation", "The old release gave embeddings or scores, and this one generates."))
    if problems:
        return failed(problems, f"Compared with {other.source or last_good.source}: ")
    if not observed.rows:
        return observed.not_asked("survey", "it builds on a request that failed")
    compared = len(pairs(observed, other))
    if compared < 2:  # a single pair is only the request that tests whether the server embeds
        return Inconclusive(
            f"No comparison was made: no record, old server or peer has replies to these {len(observed.rows)} "
            "requests. Taken alone, the new replies show no fault."
        )
    tokens = "" if judges_answers or not observed.generates else ", whatever their tokens"
    return Passed(f"{compared} of {len(observed.rows)} requests were compared with {other.source}, and agree{tokens}.")


def stop_string(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Say whether a stop string could be tried. A row that ignores it fails through `flaws`."""
    records = [record for record in observed.rows.values() if record.required == "stop_string"]
    if not records:
        return observed.not_asked("stop_string", "the answer has no text to stop at", Gap.USUAL)
    if any(record.unmet is None for record in records):
        return Inconclusive("The answer took another course before it came to the stop string.", Gap.USUAL)
    return Passed("The answer ends before the stop string, whole and streamed.")


def embeddings(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Report how many embeddings or scores the server gave. A faulty one fails this check through `flaws`."""
    count = sum(len(record.got.numbers) for record in observed.rows.values())
    return Passed(f"The server doesn't generate text. Its {count} embeddings or scores are sound numbers.")
