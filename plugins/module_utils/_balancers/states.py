"""A node's states in its balancers, as they are stored, and what they mean for the balancers of today."""

from __future__ import annotations

from .base import DRAIN, MAINT, READY, States


def prefixed(prefix: str, states: States) -> States:
    """Return the states by their stored keys. With several instances, those are `<instance> <pool>`."""
    return {f"{prefix} {pool}".lstrip(): state for pool, state in states.items()}


def _instance_of(key: str) -> str:
    return key.rpartition(" ")[0]


def _pool_of(key: str) -> str:
    return key.rpartition(" ")[2]


def _most_cautious(states: list[str]) -> str:
    if MAINT in states:
        return MAINT
    if DRAIN in states:
        return DRAIN
    return states[0]


def recalled(stored: States, now: States) -> States:
    """Return the stored states for the pools of `now`, though instances may have come, gone or been renamed since.

    A new instance follows the most cautious of the old ones that had its pool. If it shares no pool with them, it takes
    the node unless that was out of all.
    """
    if not stored:
        return {}
    by_pool = {}
    for key in now:
        in_same_pool = [state for old_key, state in stored.items() if _pool_of(old_key) == _pool_of(key)]
        if in_same_pool:
            by_pool[key] = stored.get(key) or _most_cautious(in_same_pool)
    known_instances = {_instance_of(key) for key in by_pool}
    overall = READY if READY in stored.values() else MAINT
    of_unknown_instances = {key: overall for key in now if _instance_of(key) not in known_instances}
    return {**of_unknown_instances, **by_pool}


def recalled_in(prefix: str, stored: States, now: States) -> States:
    """Return the stored states for one instance. Like `now`, they lack its prefix."""
    states = recalled(stored, prefixed(prefix, now))
    return {_pool_of(key): state for key, state in states.items()}


def completed(stored: States, now: States) -> States:
    """Return the stored states, and those of `now` about which they say nothing: no drain has touched these yet."""
    known = recalled(stored, now)
    untouched = {key: state for key, state in now.items() if key not in known}
    return {**stored, **untouched}
