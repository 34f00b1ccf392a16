"""The server agrees with itself, which takes no history: two ways to one answer must meet."""

from __future__ import annotations

from typing import Iterable

from .. import agreement
from ..answers import Comparison
from ..records import Baseline, GateSettings, Inconclusive, Observed, Outcome


def streaming(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    return _agree(observed, settings, "streaming", "streamed and whole")


def together(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    return _agree(observed, settings, "together", "among others and alone")


def cached(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    return _agree(observed, settings, "cached", "cached and fresh")


def decode(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    return _agree(observed, settings, "decode", "decoded and prefilled")


def long_decode(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    return _agree(observed, settings, "long_decode", "decoded past bi100_decode_limit and prefilled")


def _agree(observed: Observed, settings: GateSettings, topic: str, what: str) -> Outcome:
    """Compare each reply on this topic with the answer that it should agree with."""
    pairs = agreement.with_their_references(observed.on(topic))
    if not pairs:
        return Inconclusive("The answer's tokens couldn't be sent back as a prompt.")
    if "decode" in topic:  # the tokens of one decode count as one answer
        pairs = [(about, _joined(token for name, token in pairs if name == about)) for about in dict(pairs)]
    return agreement.judge(pairs, agreement.tolerance(settings, observed.precision), what)


def _joined(tokens: Iterable[Comparison]) -> Comparison:
    gaps, agreed, blind = zip(*((token.gaps, token.agreed, token.blind) for token in tokens))
    return Comparison(sum(gaps, ()), sum(agreed), any(blind))
