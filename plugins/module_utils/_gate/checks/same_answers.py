"""With `bi100_same_answers`, check that the server gives exactly the old release's tokens, even at a near-tie."""

from __future__ import annotations

from typing import Sequence

from .. import exact
from ..records import Baseline, Failed, GateSettings, Inconclusive, Observed, Outcome, Passed


def same_answers(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Compare the fixed prompts' answers and the long decodes with the old release's, token by token."""
    if settings.accept_answers:
        return Inconclusive("bi100_accept_answers is set, so these answers become the baseline.")
    peers = [peer for peer in (*observed.canaries, *observed.peers) if peer.model == observed.model]
    candidates = [other for other in (last_good, *peers) if other.answers]
    if not candidates:
        return Inconclusive("No comparison was made: no record, old server or peer gave answers.")
    other = next((other for other in candidates if other.decodes), candidates[0])
    then = {**{name: [step.token for step in answer] for name, answer in other.answers.items()}, **other.decodes}
    fixed = {name: [step.token for step in reply.got.answer] for name, reply in observed.fixed_replies().items()}
    now = {**fixed, **exact.decodes(observed.replies)}
    shared = [name for name in then if name in now]
    for name in shared:
        if (at := _first_difference(then[name], now[name])) is not None:
            return Failed(
                f"Token {at + 1:,} of {name} is {now[name][at]!r}, and was {then[name][at]!r} for {other.source}. "
                "bi100_same_answers allows no other token."
            )
    if not other.decodes:
        return Inconclusive(f"The short answers are the same, but {other.source} gave no long decode.")
    longest = max(min(len(then[name]), len(now[name])) for name in other.decodes)
    return Passed(
        f"{len(shared)} answers have the very tokens of {other.source}, also over {longest:,} tokens, cold and cached."
    )


def _first_difference(then: Sequence[str], now: Sequence[str]) -> int | None:
    """Return the index of the first token that differs, or None. A difference only in length doesn't count."""
    if "".join(then) == "".join(now):  # without log-probabilities, the "tokens" are arbitrary pieces of the text
        return None
    return next((at for at, (old, new) in enumerate(zip(then, now)) if old != new), None)
