"""The gate's check `workload`: the canary must answer a sample of `bi100_workload` as the old server did."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...module_utils._base.vocabulary import ErrorCode
from ...module_utils._measuring.samples import Sample
from ...module_utils._measuring.work import TimedRequest
from .._reporting.wording import count
from .._rollout.state import Json
from . import answers
from .figures import Samples

NAME = "workload"
SECONDS = 30  # the time that each server gets
_REQUESTS = 8
_TOKENS = 16
_LONGEST = 8192  # tokens of a prompt


@dataclass(frozen=True)
class ReplayFinding:
    """The result of the check."""

    outcome: str
    reason: str
    code: ErrorCode = ErrorCode.FAILED

    def dump(self) -> Json:
        return {"name": NAME, "outcome": self.outcome, "reason": self.reason}


def sample(requests: Sequence[TimedRequest]) -> list[TimedRequest]:
    """Return a few of the requests, from all over the file, with short answers."""
    short = [request for request in requests if request.length <= _LONGEST]
    if not short:
        return []
    places = sorted({len(short) * number // _REQUESTS for number in range(_REQUESTS)})
    return [replace(short[at], tokens=min(short[at].tokens, _TOKENS)) for at in places]


def judge(requests: Sequence[TimedRequest], old: Samples, new: Samples, widest_gap: float | None) -> ReplayFinding:
    """Judge the canary's samples (`new`) against the old server's.

    Answers may diverge at tokens that are within `widest_gap` in log-probability. If that is None, answers aren't
    compared.
    """
    for sample in new.values():
        if _is_a_new_failure(sample, old.get(sample.name)):
            return ReplayFinding("failed", f"The request at {sample.name} of bi100_workload failed: {sample.error}.")
    answered = [sample for sample in new.values() if not sample.error]
    if not answered:
        return ReplayFinding("not_judged", "No request of the sample of bi100_workload was answered.")
    replayed = f"The server answered {count(len(answered), 'request')} of bi100_workload"
    compared = answers.compare(requests, [old, new], widest_gap or 0)
    if widest_gap is None or not compared["compared"]:
        return ReplayFinding("passed", f"{replayed}. No answers were compared.")
    beyond_ties = [answer for answer in compared["differing"] if not answer["near_tie"]]
    for answer in beyond_ties:
        if answer["token"]:
            reason = f"The answer to {answer['request']} of bi100_workload leaves the old server's at token"
            return ReplayFinding("failed", f"{reason} {answer['token']}.", ErrorCode.OTHER_ANSWERS)
    if beyond_ties:
        reason = f"The answer to {beyond_ties[0]['request']} of bi100_workload has another text than the old server's"
        return ReplayFinding("not_judged", f"{reason}, and no log-probabilities show whether at a near-tie.")
    return ReplayFinding("passed", f"{replayed}, and no answer left the old server's but at a near-tie.")


def _is_a_new_failure(new: Sample, old: Sample | None) -> bool:
    """Return whether the failure is new. If the old server wasn't asked, a 4xx may be the request's own fault."""
    if not new.error:
        return False
    if old:
        return new.error != old.error
    return not 400 <= new.status < 500
