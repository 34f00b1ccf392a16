"""Checks that need no earlier record: the server must give the same answer when it is asked in two different ways."""

from __future__ import annotations

from typing import Iterable

from .. import agreement
from ..answers import Comparison
from ..records import Baseline, GateSettings, Inconclusive, Observed, Outcome


def streaming(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that streamed answers agree with the whole answers."""
    return _check_agreement(observed, settings, "streaming", "streamed and whole")


def together(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that answers to requests sent at once agree with those to requests sent alone."""
    return _check_agreement(observed, settings, "together", "among others and alone")


def cached(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that a new prompt gets the same answer when it is repeated, and so may hit the prefix cache."""
    return _check_agreement(observed, settings, "cached", "cached and fresh")


def decode(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that a decoded token agrees with the one that a prefill of the text before it gives."""
    return _check_agreement(observed, settings, "decode", "decoded and prefilled")


def long_decode(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Make the check `decode` for a context longer than `bi100_decode_limit`."""
    return _check_agreement(observed, settings, "long_decode", "decoded past bi100_decode_limit and prefilled")


def _check_agreement(observed: Observed, settings: GateSettings, topic: str, what: str) -> Outcome:
    """Compare each reply on this topic with the answer that it should agree with."""
    pairs = agreement.with_their_references(observed.on(topic))
    if not pairs:
        return Inconclusive("The answer's tokens couldn't be sent back as a prompt.")
    if "decode" in topic:  # the tokens of one decode count as one answer
        pairs = [(about, _join_comparisons(token for name, token in pairs if name == about)) for about in dict(pairs)]
    return agreement.judge(pairs, agreement.tolerance(settings, observed.precision), what)


def _join_comparisons(tokens: Iterable[Comparison]) -> Comparison:
    """Combine the comparisons of single tokens into one for the whole decode."""
    gaps, agreed, blind = zip(*((token.gaps, token.agreed, token.blind) for token in tokens))
    return Comparison(sum(gaps, ()), sum(agreed), any(blind))
