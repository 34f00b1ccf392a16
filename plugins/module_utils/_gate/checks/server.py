"""The server still publishes what the old release did, and has as much room, unless its flags ask for less."""

from __future__ import annotations

from typing import Sequence

from ..._base.text import first_few
from ..._base.vocabulary import Gap
from ..._serving import options
from ..._serving.options import Room
from ..records import Baseline, Failed, GateSettings, Inconclusive, Observed, Outcome, Passed

_LEAST_CAPACITY = 0.8  # the cache gets the memory that is left, which differs a little with each kernel and build
_SHOWN = 8


def model_names(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    return _keeps("model names", last_good.profile.models, observed.profile.models, last_good)


def routes(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    if not observed.profile.routes:
        return Inconclusive("The server has no /openapi.json.", _gap(last_good.profile.routes, observed.profile.routes))
    return _keeps("routes", last_good.profile.routes, observed.profile.routes, last_good)


def metrics(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    if observed.canaries:  # an engine may list a metric only once a request has touched it
        return Inconclusive("Only the canary gets all the requests that the old release's metrics counted.", Gap.USUAL)
    now = observed.profile
    return _keeps("working metrics", last_good.profile.metrics, [*now.metrics, *now.idle_metrics], last_good)


def _gap(then: object, now: object) -> Gap:
    """Return what it means that a figure isn't known of both releases. Only one that has gone is unusual."""
    if then:
        return Gap.UNUSUAL
    return Gap.USUAL if now else Gap.NOT_CONFIGURED


def _keeps(what: str, then: Sequence[str], now: Sequence[str], last_good: Baseline) -> Outcome:
    if not then:
        return Inconclusive(f"No comparison was made: this node has no record of its {what}.", _gap(then, now))
    lost = [name for name in then if name not in now]
    if lost:
        listed = first_few(lost, _SHOWN, conjunction=", and ")
        return Failed(f"Of the {what} of {last_good.source}, the server lacks {listed}.")
    return Passed(f"The server has all the {what} of {last_good.source}, which are {len(then)}.")


def context_length(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    then = last_good.profile.length
    now = observed.profile.length
    if not (then and now):
        return Inconclusive("No comparison was made: the length isn't known of both releases.", _gap(then, now))
    words = f"A request may have {now:,} tokens, against {then:,} for {last_good.source}"
    if now >= then:
        return Passed(f"{words}.")
    for change in options.less_room(Room.LENGTH, last_good.profile.options, observed.profile.options):
        got_less_than_asked = change.new and change.new.isdecimal() and now < int(change.new)
        if not got_less_than_asked:
            return Passed(f"{words}, since {change}.")
    return Failed(f"{words}, and no flag asks for that.")


def kv_capacity(observed: Observed, last_good: Baseline, settings: GateSettings) -> Outcome:
    then = last_good.profile.kv_tokens
    now = observed.profile.kv_tokens
    if not (then and now):
        reason = "No comparison was made: the size of the KV cache isn't known of both releases."
        return Inconclusive(reason, _gap(then, now))
    words = f"The KV cache holds {now:,} tokens, against {then:,} for {last_good.source}"
    if now >= then * _LEAST_CAPACITY:
        return Passed(f"{words}.")
    if asked := asked_for_less(Room.CACHE, observed, last_good):
        return Passed(f"{words}, and {asked}.")
    if last_good.model != observed.model:
        return Inconclusive(f"{words}, which had another model.", Gap.USUAL)
    return Failed(f"{words}, and no flag asks for that.")


def asked_for_less(room: Room, observed: Observed, last_good: Baseline) -> str:
    """Return the changes of flags that explain less of that room, in words."""
    return " and ".join(map(str, options.less_room(room, last_good.profile.options, observed.profile.options)))
