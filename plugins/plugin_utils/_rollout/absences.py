"""Notes on which nodes are in maintenance, for when such a node is switched off and can't say so itself.

The note is stored on the hosts of the node's balancers, and in the report folder, which is the only copy for a node
without a balancer. A note may be out of date, so it counts only if the node is seen to get no traffic.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path

from ...module_utils._balancers.base import BalancerStatus
from ...module_utils._base.store import Store
from .state import Json


@dataclass(frozen=True)
class Absence:
    """The report folder's note that a node is in maintenance, with the port on which it used to serve."""

    marker: Json  # the reason, user and time
    port: int | None = None


def recall(report_dir: Path, host: str) -> Absence | None:
    """Return the report folder's note that a host is in maintenance, if it has one."""
    noted = Store(report_dir).load("maintenance").get("nodes", {}).get(host)
    return Absence(**noted) if noted else None


def remember(report_dir: Path, host: str, marker: Json | None, port: int | None) -> None:
    """Store the node's maintenance note, or remove it if `marker` is None. Without a `port`, the stored one is kept."""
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
    """Return the maintenance note that the balancer's status confirms, if any.

    `beside_it` is the note on the balancer's host. Every return from maintenance removes it, so it counts whenever the
    server is down, even if a reload has undone the drain. The report folder's note counts only if the server is parked.
    """
    if beside_it and not standing.up:
        return beside_it
    return in_reports.marker if in_reports and standing.parked else None
