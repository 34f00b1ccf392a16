"""Check that a server which should demand an API key rejects a request without one."""

from __future__ import annotations

from ..._base.vocabulary import Gap
from ..records import Baseline, Failed, GateSettings, Inconclusive, Observed, Outcome, Passed

ALLOW = "To let it serve without a key, run with -e bi100_allow_open=true."


def api_key(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that a server which should want a key turns away a request without one."""
    if observed.wants_key:
        return Passed("A request without the key is turned away.")
    if settings.allow_open:
        return Inconclusive("The server answers without a key, which bi100_allow_open permits.", Gap.NOT_CONFIGURED)
    if observed.key_is_set:
        return Failed(f"An API key is set, but the server answers a request without it. {ALLOW}")
    if observed.wanted_key:
        return Failed(f"The old server wanted an API key, and this one answers without. Set bi100_api_key. {ALLOW}")
    return Inconclusive("No API key is set, so the server answers anyone who can reach it.", Gap.NOT_CONFIGURED)
