"""Checks on which attention kernels serve, from the record (the evidence) that each worker keeps of its calls."""

from __future__ import annotations

from ..._base.vocabulary import Gap
from ..records import Baseline, Failed, GateSettings, Inconclusive, Observed, Outcome, Passed


def evidence(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that every rank has recorded a call that read the paged cache."""
    prefill = observed.prefill
    if not observed.dispatches:
        return Inconclusive(f"The prefill path is unknown: {prefill.reason}.", Gap.NOT_CONFIGURED)
    if prefill.path == "unknown":
        return Failed(f"The prefill path is unknown: {prefill.reason}.")
    return Passed(f"Every rank read the paged cache, with {prefill.kernel}.")


def verdicts(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that the server has found the probe's verdicts, which it looks up by a fingerprint of its shapes.

    If the probe had tried other shapes than the server's, its kernels would pass and yet never be used.
    """
    sought = [
        (rank, name, fingerprint)
        for rank in observed.prefill.ranks
        for name, fingerprint in rank.sought().items()
        if name in observed.probed
    ]
    for rank, name, fingerprint in sought:
        if fingerprint not in observed.probed[name]:
            return Failed(
                f"The probe passed {name} under the fingerprint {', '.join(observed.probed[name])}, but rank "
                f"{rank.rank} looks for {fingerprint} ({rank.geometry}), and finds no verdict. Check bi100_model, "
                "and run again with -e bi100_probe_again=true."
            )
    if not sought:
        gap = Gap.USUAL if observed.dispatches else Gap.NOT_CONFIGURED
        return Inconclusive("The server looked for no verdict on a kernel that has passed a probe.", gap)
    return Passed("The server found the probe's verdicts for its shapes.")


def expected_path(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that the prefill path is the one that `bi100_expect_path` demands."""
    expected = settings.expect_path
    prefill = observed.prefill
    if expected not in ("any", prefill.path):
        return Failed(f"bi100_expect_path is {expected}, but the path is {prefill.path}: {prefill.reason}.")
    return Passed(f"bi100_expect_path is {expected}, and the path is {prefill.path}.")
