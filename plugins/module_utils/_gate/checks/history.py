"""Check that the fixed prompts get the answers that the same model gave before, or on another node."""

from __future__ import annotations

from ..._base.vocabulary import Gap
from .. import agreement, answers
from ..records import Baseline, Difference, GateSettings, Inconclusive, Observed, Outcome, Passed, failed
from . import rows

_ACCEPT = " If the new answers are meant, run once with -e bi100_accept_answers=true."
_SHORT_PROMPT = 16  # tokens
_ACCEPTED = Inconclusive("bi100_accept_answers is set, so these answers become the baseline.")


def baseline(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Compare the fixed prompts' answers with the node's last good record, or else with a peer's."""
    if settings.accept_answers:
        return _ACCEPTED
    for other in (last_good, *observed.peers):
        if other.model == observed.model and _shares_requests(observed, other):
            return _compare_with(observed, other, settings, _ACCEPT, can_accept=True)
    if last_good.has_answered and last_good.model != observed.model:
        return Inconclusive("No comparison was made: the model is another than before, and no peer has answers of it.")
    return Inconclusive("No comparison was made: no record, old server or peer gave answers of this model.")


def canary(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Compare the fixed prompts' answers with the canary's."""
    for other in observed.canaries:
        if other.model == observed.model and _shares_requests(observed, other):
            return _compare_with(observed, other, settings, advice="", can_accept=False)
    if observed.canaries:
        return Inconclusive("The canary has no answers of this model.")
    return Inconclusive("No node has passed its gate before this one in this run.", Gap.USUAL)


def as_before(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that a rolled-back server answers as it used to. Changed model files don't excuse a difference."""
    if settings.accept_answers:
        return _ACCEPTED
    if not _shares_requests(observed, last_good):
        return Inconclusive("No comparison was made: the release that is back has no recorded answers.")
    other_files = observed.model != last_good.model
    cause = " Its model's files have changed, and a rollback can't bring them back." if other_files else ""
    advice = f" The node doesn't answer as it did.{cause}{_ACCEPT}"
    return _compare_with(observed, last_good, settings, advice, can_accept=True)


def _shares_requests(observed: Observed, other: Baseline) -> bool:
    """Return whether the record has an answer to any request that this server has answered too."""
    if observed.generates:
        return bool(other.answers.keys() & observed.fixed_replies().keys())
    return any(old.got.numbers and new.got.numbers for old, new in rows.pairs(observed, other))


def _compare_with(
    observed: Observed, other: Baseline, settings: GateSettings, advice: str, can_accept: bool
) -> Outcome:
    """Compare the answers with those of the record `other`.

    `advice` is appended to a failure. `can_accept` says whether `bi100_accept_answers` would accept that failure.
    """
    if not observed.generates:
        differences = rows.differences(observed, other, settings)
        in_answers = [difference for difference in differences if difference.of_answer]
        if not in_answers:
            return Passed(f"The embeddings or scores agree with those of {other.source}.")
        words = f"{in_answers[0].words}{advice}"
        return failed([Difference(name="", words=words, of_answer=can_accept)], f"Against {other.source}, ")
    now = observed.fixed_replies()
    if "the chat" in other.answers and "the chat" not in now and "chat_template" in observed.unasked:
        words = f"The chat that {other.source} answered is refused: {observed.unasked['chat_template']}.{advice}"
        return failed([Difference(name="", words=words, of_answer=can_accept)])
    pairs = [(name, answers.compare(then, now[name].got.answer)) for name, then in other.answers.items() if name in now]
    limit = agreement.tolerance(settings, observed.precision, other.precision)
    outcome = agreement.judge(pairs, limit, f"here and from {other.source}", advice, of_answer=can_accept)
    long_ones = {name for name, reply in now.items() if len(reply.request.get("prompt", "")) > _SHORT_PROMPT}
    if isinstance(outcome, Passed) and long_ones and not long_ones & other.answers.keys():
        return Passed(f"{outcome.reason} No long prompt was compared, since {other.source} has no answer to one.")
    return outcome
