"""The running balancers that a node sits behind, and its states in all of them as one record."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Sequence

from .._base.errors import Refusal
from .base import Balancer, Standing, States
from .kinds import KINDS
from .states import recalled

MOST = 32


@dataclass(frozen=True)
class Instance:
    kind: type[Balancer]
    host: str  # from which it is driven
    address: str  # there

    def __str__(self) -> str:
        return f"{self.kind.name} {self.host} {self.address}"


def _listed(value: object, name: str) -> list[str]:
    """A value, a list, or values with commas between them, as `-e` gives."""
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, list) else [value]
    texts = [str(item).strip() if isinstance(item, (str, int)) else "" for item in items]
    if not (0 < len(texts) <= MOST and all(texts)):
        raise Refusal(f"bi100_{name} must be a name, or a list of 1 to {MOST} names, and is {str(value)[:200]!r}.")
    return texts


def named(setting: Callable[[str], Any]) -> list[Instance]:
    """One host goes with each address, one address with each host, and two lists go in pairs."""
    found = []
    for kind in (kind for kind in KINDS if setting(kind.switch)):
        names = f"{kind.name}_host", kind.switch
        hosts, addresses = (_listed(setting(name), name) for name in names)
        if 1 != len(hosts) != len(addresses) != 1:
            raise Refusal(
                f"bi100_{names[0]} has {len(hosts)} entries and bi100_{names[1]} has {len(addresses)}. "
                "Give one of them a single value, or give both as many."
            )
        pairs = range(max(len(hosts), len(addresses)))
        found += [Instance(kind, hosts[at % len(hosts)], addresses[at % len(addresses)]) for at in pairs]
    return list(dict.fromkeys(found))


def merged(standings: Sequence[Standing]) -> Standing:
    """A node counts as serving only if it does so whichever instance has the traffic."""
    states = {key: state for each in standings for key, state in each.states.items()}
    up, parked = all(each.up for each in standings), any(each.parked for each in standings)
    return Standing(standings[0].server, states, up, parked)


def as_stored(stored: States, now: States) -> bool:
    return recalled(stored, now).items() <= now.items()
