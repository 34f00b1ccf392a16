"""Find where the candidate's answers differ from the running release's. Tokens are known only by their hashes."""

from __future__ import annotations

from collections.abc import Sequence

from ...module_utils._measuring.samples import Sample, Token, short_hash
from ...module_utils._measuring.work import CROWD, TimedRequest
from .._rollout.state import Json
from .figures import Samples


def compare(work: Sequence[TimedRequest], turns: Sequence[Samples], tolerance: float) -> Json:
    """Return how many answers both releases gave, and the details of those that differ.

    The running release has the even `turns`, from 0, and the candidate the odd ones. Two tokens whose log-probabilities
    are within `tolerance` are a near-tie, which rounding alone can decide.
    """
    compared = 0
    differing = []
    for request in work:
        samples = [turn.get(request.name) for turn in turns]
        old = [sample for sample in samples[0::2] if sample and not sample.error]
        new = [sample for sample in samples[1::2] if sample and not sample.error]
        if request.kind == CROWD or not (old and new) or _was_cut_short([*old, *new]):
            continue
        compared += 1
        if other := next((sample for sample in new if _differs(old[0], sample)), None):
            differing.append(
                {
                    "request": request.name,
                    "request_hash": short_hash(request.body or [request.seed, request.length]),
                    "prompt_tokens": old[0].prompt_tokens,
                    "tokens": old[0].tokens,
                    "hashes": {"running": old[0].text_hash, "candidate": other.text_hash},
                    **_divergence(old[0], other, tolerance),
                    "running_differs_from_itself": any(_differs(old[0], again) for again in old[1:]),
                }
            )
    return {"compared": compared, "differing": differing}


def _was_cut_short(samples: Sequence[Sample]) -> bool:
    """Return whether one release was asked for fewer tokens, because a decode at that length isn't safe on it."""
    return len({sample.asked for sample in samples}) > 1


def _differs(old: Sample, new: Sample) -> bool:
    return old.text_hash != new.text_hash or _first_other_token(old, new) is not None


def _first_other_token(old: Sample, new: Sample) -> int | None:
    pairs = enumerate(zip(old.answer, new.answer, strict=False))
    return next((at for at, (one, other) in pairs if one[0] != other[0]), None)


def _divergence(old: Sample, new: Sample, tolerance: float) -> Json:
    """Return the position of the first token that differs, the gap there, and whether that is a near-tie.

    Each release gives a gap in log-probability between its own token and the other's. The larger one counts.
    """
    at = _first_other_token(old, new)
    if at is None:  # there were no log-probabilities, or the same tokens became another text
        return {"token": None, "gap": None, "near_tie": False}
    old_gap = _gap(old.answer[at], new.answer[at])
    new_gap = _gap(new.answer[at], old.answer[at])
    gap = None if old_gap is None or new_gap is None else round(max(old_gap, new_gap), 4)
    return {"token": at + 1, "gap": gap, "near_tie": gap is not None and gap <= tolerance}


def _gap(own: Token, rival: Token) -> float | None:
    """Return how much less likely `own` found the rival's token than its best, or None if it didn't list it."""
    _, logprobs = own
    rival_token, _ = rival
    if rival_token not in logprobs:
        return None
    return max(logprobs.values()) - logprobs[rival_token]
