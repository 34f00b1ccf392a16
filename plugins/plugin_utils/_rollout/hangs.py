"""The kernel families that have hung a model of card anywhere in the fleet, as the report folder gathers them.

Each node of a run keeps a copy too, so a controller with an empty report folder learns them from the plan.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from ...module_utils._base.store import Store


def gather(
    report_dir: Path, run: str, host: str, found: Iterable[Mapping[str, str]], forget: bool
) -> list[dict[str, str]]:
    """Add a node's hangs to the fleet's, and return them all. `forget` drops those of earlier runs."""
    store = Store(report_dir)
    with store.locked():
        stored = store.load("hung").get("hung", [])
        hung = {(each["card"], each["family"]): each for each in stored if each["run"] == run or not forget}
        for each in found:
            hung.setdefault((each["card"], each["family"]), {"node": host, "run": run, **each})
        if list(hung.values()) != stored:
            store.save("hung", {"hung": list(hung.values())}, 0o644)
    return list(hung.values())
