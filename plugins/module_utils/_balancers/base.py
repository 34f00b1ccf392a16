"""What a rollout asks of a load balancer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Mapping, Sequence

from .._base.settings import Settings

States = Mapping[str, str]  # by pool, in the balancer's own words, which only it reads
Serving = Mapping[str, Sequence[str]]  # the servers that get traffic, by pool


@dataclass(frozen=True)
class Standing:
    """Where a server stands in its balancer."""

    server: str
    states: States
    up: bool  # it gets traffic
    parked: bool  # it would get none even if it were healthy


@dataclass(frozen=True)
class DrainSettings:
    drain_timeout: float
    drain_policy: str


class Balancer(ABC):
    """One server's place in one balancer. It is driven from the host that `bi100_<name>_host` names."""

    name: ClassVar[str]
    switch: ClassVar[str]  # the setting that turns it on
    address: str
    pool: str  # empty for each one that has the server
    server: str

    @abstractmethod
    def __init__(self, settings: Settings) -> None: ...

    @abstractmethod
    def read(self) -> Standing: ...

    @abstractmethod
    def serving(self) -> Serving: ...

    @abstractmethod
    def wanted(self, drained: bool) -> States:
        """The states of a server that is fully out, or fully in."""

    @abstractmethod
    def drain(self, timeout: float, cut: bool) -> None:
        """Return once no request is open and none can come. At the deadline, fail or `cut` them."""

    @abstractmethod
    def restore(self, states: States, should_be_up: bool) -> None:
        """With `should_be_up`, the balancer's own check must pass it before it gets traffic."""

    def notes(self) -> list[str]:
        return []


def still_open(count: int, timeout: float) -> str:
    return (
        f"{count} requests are still open after {timeout:g} s. The server was not stopped. "
        "Raise bi100_drain_timeout, or set bi100_drain_policy=cut."
    )
