"""What a rollout asks of a load balancer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Mapping, Sequence

from .._base import waiting
from .._base.settings import Settings

READY = "ready"
DRAIN = "drain"
MAINT = "maint"
States = Mapping[str, str]  # one of those, by pool
Serving = Mapping[str, Sequence[str]]  # the servers that get traffic, by pool


@dataclass(frozen=True)
class BalancerStatus:
    """Where a server stands in its balancer."""

    server: str
    states: States
    up: bool  # it gets traffic
    parked: bool  # it would get none even if it were healthy


@dataclass(frozen=True)
class DrainSettings:
    drain_timeout: float
    drain_policy: str


@dataclass(frozen=True)
class Neighbours:
    """What the action adds to the settings, so that a server isn't taken for more than it is."""

    addresses: Sequence[str] = ()  # of all the node's instances of this kind on this host
    nodes: Sequence[str] = ()  # the names by which the balancer may know other nodes


@dataclass(frozen=True)
class Companion:
    """Another node of the wave that is about to make the same move in the same balancer."""

    key: str
    settings: Mapping[str, Any]  # those in which it may differ
    prefix: str
    stored: States | None  # where it returns to. None for a drain
    should_be_up: bool


class Balancer(ABC):
    """One server's place in one balancer. It is driven from the host that `bi100_<name>_host` names."""

    name: ClassVar[str]
    switch: ClassVar[str]  # the setting that turns it on
    title: ClassVar[str]
    moves_waves: ClassVar[bool] = False  # each change costs a reload, so it takes a node's companions along
    address: str
    pool: str  # empty for each one that has the server
    server: str
    slipped = False  # it took the server back during the drain
    carried: Mapping[str, States] = {}  # the companions that it took along, by key, with their states before

    @abstractmethod
    def __init__(self, settings: Settings) -> None: ...

    @abstractmethod
    def read(self) -> BalancerStatus:
        """Return where the server stands now."""

    @abstractmethod
    def serving(self) -> Serving:
        """Return all servers that get traffic, by pool."""

    @abstractmethod
    def wanted(self, drained: bool) -> States:
        """Return the states of a server that is fully out, or fully in."""

    @abstractmethod
    def drain(self, timeout: float, cut: bool, companions: Sequence[Companion] = ()) -> None:
        """Take the server out, and wait until no request is open or can come. At the deadline, fail or `cut` them."""

    @abstractmethod
    def restore(self, states: States, should_be_up: bool, companions: Sequence[Companion] = ()) -> None:
        """Give the server these states. With `should_be_up`, the balancer's own check must pass it first."""

    @abstractmethod
    def sees_all(self) -> bool:
        """Return whether the end of a drain proves that none of its requests is open."""

    def requests(self) -> int:
        """Return how many requests the server's pools have had, or 0 if the balancer doesn't count them."""
        return 0

    def obstacles(self) -> list[str]:
        """Return the reasons for which a drain would lose requests, each with what the site can do about it."""
        return []

    def notes(self) -> list[str]:
        """Return what the operator should know of the balancer, though it doesn't stop a drain."""
        return []


def say_open(count: int) -> None:
    """Show the controller how many requests a drain is waiting for."""
    waiting.say(f"open requests: {count}")


def still_open(count: int, timeout: float) -> str:
    """Return the message of a drain that has run out of time."""
    return (
        f"{count} requests are still open after {timeout:g} s. The server was not stopped. "
        "Raise bi100_drain_timeout, or set bi100_drain_policy=cut."
    )
