"""The nodes in maintenance, kept in the report folder too, since such a node may be switched off."""

from __future__ import annotations

from pathlib import Path

from ...module_utils._base.store import Store
from .state import Json


def recall(report_dir: Path, host: str) -> Json | None:
    found: Json | None = Store(report_dir).load("maintenance").get("nodes", {}).get(host)
    return found


def remember(report_dir: Path, host: str, maintenance: Json | None) -> None:
    """As the node itself has just said."""
    if recall(report_dir, host) != maintenance:
        store = Store(report_dir)
        with store.locked():
            nodes = {**store.load("maintenance").get("nodes", {}), host: maintenance}
            store.save("maintenance", {"nodes": {name: each for name, each in nodes.items() if each}}, 0o644)
