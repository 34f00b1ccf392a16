"""A node's states in its balancers, as they are stored, and what they mean for the balancers of today."""

from __future__ import annotations

from .base import DRAIN, MAINT, READY, States


def prefixed(prefix: str, states: States) -> States:
    """With several instances, each pool's name follows that of its instance and a space."""
    return {f"{prefix} {pool}".lstrip(): state for pool, state in states.items()}


def recalled(stored: States, now: States) -> States:
    """The stored states for the pools of `now`, though instances may have come, gone or been renamed since.

    A new instance follows the most cautious of the old ones that had its pool. If it shares no pool with them, it takes
    the node unless that was out of all.
    """
    found = {}
    for key in now:
        alike = [state for old, state in stored.items() if old.rpartition(" ")[2] == key.rpartition(" ")[2]]
        if alike:
            found[key] = stored.get(key) or next((each for each in (MAINT, DRAIN) if each in alike), alike[0])
    known = {key.rpartition(" ")[0] for key in found}
    overall = READY if READY in stored.values() else MAINT
    return {**{key: overall for key in now if stored and key.rpartition(" ")[0] not in known}, **found}


def recalled_in(prefix: str, stored: States, now: States) -> States:
    """Return the stored states for one instance. Like `now`, they lack its prefix."""
    found = recalled(stored, prefixed(prefix, now))
    return {key.rpartition(" ")[2]: state for key, state in found.items()}


def completed(stored: States, now: States) -> States:
    """Return the stored states, and those of `now` about which they say nothing: no drain has touched these yet."""
    known = recalled(stored, now)
    return {**stored, **{key: state for key, state in now.items() if key not in known}}
