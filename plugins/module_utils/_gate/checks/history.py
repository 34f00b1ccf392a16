"""The fixed prompts are answered as the same model answered them before, or elsewhere."""

from __future__ import annotations

from ..._base.vocabulary import ErrorCode
from .. import agreement, answers
from ..records import Baseline, Failed, GateSettings, Inconclusive, Observed, Outcome

_ACCEPT = " If the new answers are meant, run once with -e bi100_accept_answers=true."
_ACCEPTED = Inconclusive("bi100_accept_answers is set, so these answers become the baseline.")


def baseline(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    if settings.accept_answers:
        return _ACCEPTED
    for other in (last_good, *observed.peers):
        if other.model == observed.model and other.answers.keys() & observed.fixed().keys():
            return _acceptable(_against(observed, other, settings, _ACCEPT))
    if last_good.answers and last_good.model != observed.model:
        return Inconclusive("No comparison was made: the model is another than before, and no peer has answers of it.")
    return Inconclusive("No comparison was made: no record, old server or peer gave answers of this model.")


def canary(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    for other in observed.canaries:
        if other.model == observed.model and other.answers.keys() & observed.fixed().keys():
            return _against(observed, other, settings, "")
    if observed.canaries:
        return Inconclusive("The canary has no answers of this model.")
    return Inconclusive("No node has passed its gate before this one in this run.")


def as_before(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """After a rollback. Other weights are no excuse here, since the node was to be as it had been."""
    if settings.accept_answers:
        return _ACCEPTED
    if not last_good.answers.keys() & observed.fixed().keys():
        return Inconclusive("No comparison was made: the release that is back has no recorded answers.")
    other_files = observed.model != last_good.model
    advice = " Its model's files have changed, and a rollback can't bring them back." if other_files else ""
    return _acceptable(_against(observed, last_good, settings, f" The node doesn't answer as it did.{advice}{_ACCEPT}"))


def _acceptable(outcome: Outcome) -> Outcome:
    """Mark a failure as one that `bi100_accept_answers` would let pass."""
    return Failed(outcome.reason, ErrorCode.OTHER_ANSWERS) if isinstance(outcome, Failed) else outcome


def _against(observed: Observed, other: Baseline, settings: GateSettings, advice: str) -> Outcome:
    now = observed.fixed()
    if "the chat" in other.answers and "the chat" not in now and "chat_template" in observed.unasked:
        return Failed(f"The chat that {other.source} answered is refused: {observed.unasked['chat_template']}.{advice}")
    pairs = [(name, answers.compare(then, now[name].got.answer)) for name, then in other.answers.items() if name in now]
    limit = agreement.tolerance(settings, observed.precision, other.precision)
    return agreement.judge(pairs, limit, f"here and from {other.source}", advice)
