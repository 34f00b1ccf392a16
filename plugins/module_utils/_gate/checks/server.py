"""Check that the server keeps the old release's models, routes, metrics and capacity, unless its flags ask for less."""

from __future__ import annotations

from typing import Sequence

from ..._base.text import first_few
from ..._base.vocabulary import Gap
from ..._serving import options
from ..._serving.options import Change, Room
from ..records import Baseline, Failed, GateSettings, Inconclusive, Observed, Outcome, Passed
from ..room import least_cache

_LEAST_CAPACITY = 0.8  # the cache gets the memory that is left, which differs a little with each kernel and build
_SHOWN = 8


def model_names(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that /v1/models still lists every model and adapter."""
    return _check_names_kept("model names", last_good.profile.models, observed.profile.models, last_good)


def routes(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that /openapi.json still has every route."""
    if not observed.profile.routes:
        return Inconclusive("The server has no /openapi.json.", _gap(last_good.profile.routes, observed.profile.routes))
    return _check_names_kept("routes", last_good.profile.routes, observed.profile.routes, last_good)


def metrics(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that /metrics still has every metric that was in use. Only the canary is judged."""
    if observed.canaries:  # an engine may list a metric only once a request has touched it
        return Inconclusive("Only the canary gets all the requests that the old release's metrics counted.", Gap.USUAL)
    now = observed.profile
    return _check_names_kept("working metrics", last_good.profile.metrics, [*now.metrics, *now.idle_metrics], last_good)


def _gap(old: object, new: object) -> Gap:
    """Return how notable it is that a figure is missing for a release. It is unusual only if the old one had it."""
    if old:
        return Gap.UNUSUAL
    return Gap.USUAL if new else Gap.NOT_CONFIGURED


def _check_names_kept(what: str, old: Sequence[str], new: Sequence[str], last_good: Baseline) -> Outcome:
    """Fail unless every old name is among the new ones."""
    if not old:
        return Inconclusive(f"No comparison was made: this node has no record of its {what}.", _gap(old, new))
    lost = [name for name in old if name not in new]
    if lost:
        listed = first_few(lost, _SHOWN, conjunction=", and ")
        return Failed(f"Of the {what} of {last_good.source}, the server lacks {listed}.")
    return Passed(f"The server has all the {what} of {last_good.source}, which are {len(old)}.")


def context_length(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that a request may be as long as before, or as long as the flags now say."""
    old = last_good.profile.length
    new = observed.profile.length
    if not (old and new):
        return Inconclusive("No comparison was made: the length isn't known of both releases.", _gap(old, new))
    words = f"A request may have {new:,} tokens, against {old:,} for {last_good.source}"
    if new >= old:
        return Passed(f"{words}.")
    for change in asked_for_less(Room.LENGTH, observed, last_good):
        got_less_than_asked = change.new and change.new.isdecimal() and new < int(change.new)
        if not got_less_than_asked:
            return Passed(f"{words}, since {change}.")
    return Failed(f"{words}, and no flag asks for that.")


def kv_capacity(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    """Check that the KV cache is about as large as before, or has lost no more than changed flags explain."""
    old = last_good.profile.kv_tokens
    new = observed.profile.kv_tokens
    if not (old and new):
        reason = "No comparison was made: the size of the KV cache isn't known of both releases."
        return Inconclusive(reason, _gap(old, new))
    words = f"The KV cache holds {new:,} tokens, against {old:,} for {last_good.source}"
    if new >= old * _LEAST_CAPACITY:
        return Passed(f"{words}.")
    changes = asked_for_less(Room.CACHE, observed, last_good)
    least = least_cache(old, changes, observed.profile.options)
    if new >= least * _LEAST_CAPACITY:
        return Passed(f"{words}, and {in_words(changes)}.")
    if last_good.model != observed.model:
        return Inconclusive(f"{words}, which had another model.", Gap.USUAL)
    if changes:
        return Failed(f"{words}. That {in_words(changes)} explains no fewer than {least:,.0f}.")
    return Failed(f"{words}, and no flag asks for that.")


def asked_for_less(room: Room, observed: Observed, last_good: Baseline) -> list[Change]:
    """Return the changes of flags that may reduce this kind of capacity, such as the length or the KV cache."""
    return list(options.less_room(room, last_good.profile.options, observed.profile.options))


def in_words(changes: Sequence[Change]) -> str:
    return " and ".join(map(str, changes))
