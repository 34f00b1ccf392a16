"""Nodes in maintenance that can't be reached, since such a node may be switched off.

The note of its absence is kept beside its balancers, and in the report folder, which is all there is without one. A
note may be out of date, so it counts only where the node is seen to get no traffic.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path

from ...module_utils._balancers.base import BalancerStatus
from ...module_utils._base.store import Store
from .state import Json


@dataclass(frozen=True)
class Absence:
    marker: Json  # the reason, user and time
    port: int | None = None


def recall(report_dir: Path, host: str) -> Absence | None:
    """Return the report folder's note that a host is in maintenance, if it has one."""
    noted = Store(report_dir).load("maintenance").get("nodes", {}).get(host)
    return Absence(**noted) if noted else None


def remember(report_dir: Path, host: str, marker: Json | None, port: int | None) -> None:
    """Keep what the node itself has just said. Without a `port`, one that was noted earlier stays."""
    earlier = recall(report_dir, host)
    earlier_port = earlier.port if earlier else None
    absence = Absence(marker, port or earlier_port) if marker else None
    if absence == earlier:
        return
    store = Store(report_dir)
    with store.locked():
        nodes = {**store.load("maintenance").get("nodes", {}), host: absence and asdict(absence)}
        store.save("maintenance", {"nodes": {name: noted for name, noted in nodes.items() if noted}}, 0o644)


def borne_out_by_balancer(standing: BalancerStatus, beside_it: Json | None, in_reports: Absence | None) -> Json | None:
    """Return the note that holds, if any.

    Each return removes the one beside the balancer, so that holds also where a reload has undone the drain.
    """
    if beside_it and not standing.up:
        return beside_it
    return in_reports.marker if in_reports and standing.parked else None
