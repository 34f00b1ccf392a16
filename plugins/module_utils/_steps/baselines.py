"""Read a release's baseline, which is what its server answered at the gate, and detect changed model files."""

from __future__ import annotations

from .._base.procs import Process
from .._gate import weights
from .._gate.records import Baseline
from .._serving.releases import Release
from .node import Node


def of(release: Release | None) -> Baseline:
    """Return a release's baseline. It is empty unless the release passed the gate, or was queried before its stop."""
    smoke = release.smoke if release else {}
    return Baseline.load(smoke.get("baseline"), "the old server" if smoke.get("as_found") else "the last good record")


def model_changed(node: Node, process: Process | None) -> bool:
    """Return whether the model's files differ from the last good release's, or are newer than the server process.

    The answer is False if no server runs, if we don't manage it, or if the node rolls back without the full gate.
    """
    if not process:
        return False
    goes_back_without_gate = node.release_to_restore and not node.traits.full_gate
    if goes_back_without_gate or not node.launch.managed:
        return False
    recorded = of(node.releases.last_good).weights
    folder = recorded.folder or (node.facts.folder if node.facts else "")
    return weights.changed(weights.read(process, folder, recorded), recorded, process.started_at())
