"""What a release showed at its gate, and whether the model's files are still those."""

from __future__ import annotations

from .._base.procs import Process
from .._gate import weights
from .._gate.records import Baseline
from .._serving.releases import Release
from .node import Node


def of(release: Release | None) -> Baseline:
    """Return a release's baseline. It is empty unless the release passed the gate, or was asked before it stopped."""
    smoke = release.smoke if release else {}
    return Baseline.load(smoke.get("baseline"), "the old server" if smoke.get("as_found") else "the last good record")


def model_changed(node: Node, process: Process | None) -> bool:
    """Return whether the model's files are others than the last good release has, or newer than the server."""
    if not process:
        return False
    goes_back_without_gate = node.release and not node.traits.full_gate
    if goes_back_without_gate or not node.launch.managed:
        return False
    recorded = of(node.releases.last_good).weights
    folder = recorded.folder or (node.facts.folder if node.facts else "")
    return weights.changed(weights.read(process, folder, recorded), recorded, process.started_at())
