"""Whether a server may serve. Each check is a pure function."""

from __future__ import annotations

from .answers import distance
from .records import Failed, GateSettings, Inconclusive, Observed, Outcome, Passed, SmokeRecord


def cached(observed: Observed, last_good: SmokeRecord, settings: GateSettings) -> Outcome:
    if not observed.twice:
        return Inconclusive("No prompt was sent twice.")
    if (apart := distance(*observed.twice)) > settings.logprob_tolerance:
        return Failed(f"The same prompt gave two answers, {apart:.3g} apart in log-probability.")
    return Passed()


def evidence(observed: Observed, last_good: SmokeRecord, settings: GateSettings) -> Outcome:
    if observed.prefill.path != "unknown":
        return Passed()
    return (Failed if observed.dispatches else Inconclusive)(f"The prefill path is unknown: {observed.prefill.reason}.")


def expected_path(observed: Observed, last_good: SmokeRecord, settings: GateSettings) -> Outcome:
    expected, prefill = settings.expect_path, observed.prefill
    if expected not in ("any", prefill.path):
        return Failed(f"bi100_expect_path is {expected}, but the path is {prefill.path}: {prefill.reason}.")
    return Passed()


def baseline(observed: Observed, last_good: SmokeRecord, settings: GateSettings) -> Outcome:
    if not last_good.basis or observed.smoke.basis != last_good.basis:
        return Inconclusive("There is no record of this model and prompt.")
    if (apart := distance(observed.smoke.answer, last_good.answer)) > settings.logprob_tolerance:
        return Failed(
            f"The fixed prompt's log-probabilities are {apart:.3g} from the last good record's, "
            f"over bi100_logprob_tolerance ({settings.logprob_tolerance:g})."
        )
    return Passed()


def first_token(observed: Observed, last_good: SmokeRecord, settings: GateSettings) -> Outcome:
    now, then = observed.smoke.first_token_s, last_good.first_token_s
    if not last_good.basis or observed.smoke.basis != last_good.basis:
        return Inconclusive("There is no record of this model and prompt.")
    if now > max(then * settings.first_token_ratio, then + 0.5):
        return Failed(
            f"The first token took {now:.2f} s against {then:.2f} s in the last good record, "
            f"over bi100_first_token_ratio ({settings.first_token_ratio:g})."
        )
    return Passed()


CHECKS = (cached, evidence, expected_path, baseline, first_token)
