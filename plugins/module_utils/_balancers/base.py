"""The interface of a load balancer. A pool is a group of servers: a backend in HAProxy, an upstream in nginx."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Mapping, Sequence

from .._base import waiting
from .._base.settings import Settings

READY = "ready"
DRAIN = "drain"
MAINT = "maint"
States = Mapping[str, str]  # READY, DRAIN or MAINT, by pool
Serving = Mapping[str, Sequence[str]]  # the servers that get traffic, by pool


@dataclass(frozen=True)
class BalancerStatus:
    """A server's current state in its balancer."""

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
    """What the action plugin adds to the settings, so that a drain leaves alone the entries that aren't its own."""

    addresses: Sequence[str] = ()  # the sockets or files of all the node's balancers of this kind on this host
    nodes: Sequence[str] = ()  # the names by which the balancer may know other nodes


@dataclass(frozen=True)
class Companion:
    """Another node of the wave that the same balancer is about to drain or restore, so one reload can serve both."""

    key: str  # identifies it in `Balancer.carried`
    settings: Mapping[str, Any]  # its values of the settings that may differ between nodes
    prefix: str  # names this balancer in the keys of `stored`
    stored: States | None  # the states to restore, or None if it is to be drained
    should_be_up: bool


class Balancer(ABC):
    """One server's place in one balancer. It is driven from the host that `bi100_<name>_host` names."""

    name: ClassVar[str]
    switch: ClassVar[str]  # the setting that turns it on
    title: ClassVar[str]
    moves_waves: ClassVar[bool] = False  # each change costs a reload, so it changes a node's companions too
    address: str
    pool: str  # empty means every pool that has the server
    server: str
    slipped = False  # a reload put the server back into service during the drain
    carried: Mapping[str, States] = {}  # the companions that it changed too, by key, with their earlier states

    @abstractmethod
    def __init__(self, settings: Settings) -> None: ...

    @abstractmethod
    def read(self) -> BalancerStatus:
        """Return the server's current state."""

    @abstractmethod
    def serving(self) -> Serving:
        """Return all servers that get traffic, by pool."""

    @abstractmethod
    def wanted(self, drained: bool) -> States:
        """Return the states that the server has when it is fully `drained`, or else fully in service."""

    @abstractmethod
    def drain(self, timeout: float, cut: bool, companions: Sequence[Companion] = ()) -> None:
        """Take the server out, and wait until no request to it is open or can arrive.

        If some are still open after `timeout` seconds, raise `Failure`, or with `cut`, give them up.
        """

    @abstractmethod
    def restore(self, states: States, should_be_up: bool, companions: Sequence[Companion] = ()) -> None:
        """Give the server these states. With `should_be_up`, the balancer's own check must pass it first."""

    @abstractmethod
    def sees_all(self) -> bool:
        """Return whether the balancer sees all its open requests, so that a finished drain proves none is left."""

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
