"""The answers to the site's own prompts have what the site demands."""

from __future__ import annotations

from ..records import Baseline, Failed, GateSettings, Observed, Outcome, Passed


def site_prompts(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    for prompt, reply in zip(observed.site_prompts, observed.on("site_prompts")):
        if missing := prompt.missing_in(reply.got.text):
            return Failed(f"The answer to {reply.about} lacks {missing}: {reply.got.text[:300]!r}.")
    return Passed(f"All {len(observed.site_prompts)} of bi100_gate_prompts got the answers that they demand.")
