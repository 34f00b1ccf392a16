"""Check the replies to the operator's own prompts, those in `bi100_gate_prompts`."""

from __future__ import annotations

from ..records import Baseline, Failed, GateSettings, Observed, Outcome, Passed


def site_prompts(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that each of the site's prompts gets the reply that it demands.

    A prompt may demand an error, so a request that fails doesn't fail this check by itself.
    """
    replies = observed.on("site_prompts")
    if not replies:
        return observed.not_asked("site_prompts", "it builds on a request that failed")
    for prompt, reply in zip(observed.site_prompts, replies):
        if unmet := prompt.unmet(reply.status, reply.error, reply.got):
            return Failed(f"For {reply.about}, {unmet}.")
    return Passed(f"All {len(replies)} of bi100_gate_prompts got the replies that they demand.")
