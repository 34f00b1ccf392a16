"""The running balancers that a node sits behind, and its states in all of them as one record."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Sequence

from .._base.errors import Refusal
from .base import Balancer, BalancerStatus, States
from .kinds import KINDS
from .states import recalled

MOST = 32  # the limit on the names in one setting


@dataclass(frozen=True)
class Instance:
    """One running balancer."""

    kind: type[Balancer]
    host: str  # the inventory host on which our module controls it
    address: str  # its socket or upstream file on that host

    def __str__(self) -> str:
        return f"{self.kind.name} {self.host} {self.address}"


def _as_list(value: object, name: str) -> list[str]:
    """Return the names in a setting, which is one name, a list, or names with commas between them as `-e` gives."""
    items: Sequence[object]
    if isinstance(value, str):
        items = value.split(",")
    elif isinstance(value, list):
        items = value
    else:
        items = [value]
    texts = [str(item).strip() if isinstance(item, (str, int)) else "" for item in items]
    if not texts or len(texts) > MOST or "" in texts:
        raise Refusal(f"bi100_{name} must be a name, or a list of 1 to {MOST} names, and is {str(value)[:200]!r}.")
    return texts


def named(setting: Callable[[str], Any]) -> list[Instance]:
    """Return the instances that a node's settings name, each once. `setting` gives a value by its unprefixed name."""
    instances = []
    for kind in KINDS:
        if setting(kind.switch):
            instances += _instances_of_kind(kind, setting)
    return list(dict.fromkeys(instances))


def _instances_of_kind(kind: type[Balancer], setting: Callable[[str], Any]) -> list[Instance]:
    """Return the instances of one kind of balancer, from its settings for hosts and for addresses.

    A single host is combined with every address, and a single address with every host. Two lists are paired in order.
    """
    host_setting = f"{kind.name}_host"
    hosts = _as_list(setting(host_setting), host_setting)
    addresses = _as_list(setting(kind.switch), kind.switch)
    if len(hosts) == 1:
        return [Instance(kind, hosts[0], address) for address in addresses]
    if len(addresses) == 1:
        return [Instance(kind, host, addresses[0]) for host in hosts]
    if len(hosts) != len(addresses):
        raise Refusal(
            f"bi100_{host_setting} has {len(hosts)} entries and bi100_{kind.switch} has {len(addresses)}. "
            "Give one of them a single value, or give both as many."
        )
    return [Instance(kind, host, address) for host, address in zip(hosts, addresses)]


def merged(standings: Sequence[BalancerStatus]) -> BalancerStatus:
    """Combine a node's statuses in all its balancers.

    The node counts as up only if it is up in every one, since any of them may be the one that gets the traffic.
    """
    return BalancerStatus(
        server=standings[0].server,
        states={key: state for standing in standings for key, state in standing.states.items()},
        up=all(standing.up for standing in standings),
        parked=any(standing.parked for standing in standings),
    )


def as_stored(stored: States, now: States) -> bool:
    """Return whether the node's current states equal the stored ones. Pools without a stored state are ignored."""
    return all(now[key] == state for key, state in recalled(stored, now).items())
