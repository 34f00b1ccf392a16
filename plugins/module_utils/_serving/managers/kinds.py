"""The managers of a server on a host, by their names in bi100_service_manager."""

from __future__ import annotations

from typing import Mapping, TypeVar

from ..._base.errors import Refusal
from .commands import Commands
from .manager import Manager, Unmanaged
from .process import Spawned
from .systemd import DropIn, Unit

Kind = TypeVar("Kind")

ON_A_HOST: Mapping[str, type[Manager]] = {
    "process": Spawned,
    "commands": Commands,
    "systemd": Unit,
    "systemd_drop_in": DropIn,
    "none": Unmanaged,
}


def named(name: str, kinds: Mapping[str, Kind]) -> Kind:
    """Return the manager of that name, or refuse the name."""
    if name not in kinds:
        raise Refusal(f"There is no service manager `{name}` here. The choices are: {', '.join(kinds)}.")
    return kinds[name]
