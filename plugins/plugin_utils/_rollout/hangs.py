"""The kernel families that have hung a model of card anywhere in the fleet, which are stored in the report folder.

Each node of a run stores a copy too, so a controller with an empty report folder learns them from the plan.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from ...module_utils._base.store import Store


def gather(
    report_dir: Path, run: str, host: str, of_node: Iterable[Mapping[str, str]], forget: bool
) -> list[dict[str, str]]:
    """Add a node's hangs to the fleet's, and return them all. `forget` drops those of earlier runs."""
    store = Store(report_dir)
    with store.locked():
        stored = store.load("hung").get("hung", [])
        hung = {(hang["card"], hang["family"]): hang for hang in stored if hang["run"] == run or not forget}
        for hang in of_node:
            hung.setdefault((hang["card"], hang["family"]), {"node": host, "run": run, **hang})
        if list(hung.values()) != stored:
            store.save("hung", {"hung": list(hung.values())}, 0o644)
    return list(hung.values())
