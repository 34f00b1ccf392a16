"""Store a node's balancer states, and match stored states to the balancers that it is behind now."""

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
    """Return the stored states under the keys of `now`. Balancers may have been added, removed or renamed since.

    A key that wasn't stored gets the most cautious state that its pool had in any other balancer. If none of a
    balancer's pools was stored, all of them get READY if the node was READY anywhere, and else MAINT. A new pool in a
    known balancer is left out.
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
    """Return the stored states for the balancer named `prefix`. The result and `now` are keyed by the bare pool."""
    states = recalled(stored, prefixed(prefix, now))
    return {_pool_of(key): state for key, state in states.items()}


def completed(stored: States, now: States) -> States:
    """Return the stored states, plus the current state of each pool that they don't cover.

    No drain has touched such a pool yet, so its current state is the one to restore later.
    """
    known = recalled(stored, now)
    untouched = {key: state for key, state in now.items() if key not in known}
    return {**stored, **untouched}
