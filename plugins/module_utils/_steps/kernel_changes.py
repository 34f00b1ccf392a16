"""Predict whether a rollout may change the attention kernels that serve, and with them the model's answers."""

from __future__ import annotations

from dataclasses import asdict

from .._base.settings import fill
from .._base.store import fingerprint
from .._patching.records import ENGINE
from .._probing.records import ProbeRecord, ProbeSettings
from .node import Node

_KERNEL_FILES = ("vllm/bi100_prefill/", "vllm/bi100_tiles.py", "vllm/attention/ops/")
_CHANGES = {
    "code": "their code or settings change",
    "engine": "the engine or its image changes",
    "shapes": "the model's shapes or limits change",
    "consent": "bi100_probe_risky_kernels changes",
    "site": "your patches or variables change, which your own kernel may read",
}


def grounds(node: Node) -> dict[str, str]:
    """Return a hash of each input on which a probe's choice of kernels depends. The keys are those of `_CHANGES`."""
    patches = [
        patch.stored()
        for patch in node.plan.active()
        if patch.family == ENGINE or any(path.startswith(_KERNEL_FILES) for path in patch.written_paths())
    ]
    shapes = node.shapes()
    return {
        "code": fingerprint(patches),
        "engine": fingerprint([[tree.version for tree in node.plan.trees], node.launch.image]),
        "shapes": fingerprint(shapes and asdict(shapes)),
        "consent": fingerprint(node.settings.read(ProbeSettings).probe_risky_kernels),
        "site": fingerprint([node.tree(node.plan), dict(node.launch.env)]),
    }


def last_probe(node: Node) -> ProbeRecord:
    """Return the probe that chose the present kernels.

    If the latest probe was interrupted and has no results, that is the probe of the last good release.
    """
    record = ProbeRecord.read(node.place.probe_store)
    last_good = node.releases.last_good
    if record.checks or not last_good:
        return record
    return fill(ProbeRecord, last_good.probe)


def notes(node: Node) -> list[str]:
    """Return the plan's note on the kernels, if they may change."""
    if not (node.dispatches() and node.launch.managed):
        return []
    if node.release_to_restore:
        causes = _going_back(last_probe(node), fill(ProbeRecord, node.release_to_restore.probe))
    elif not node.needs_probe():
        causes = []
    elif node.settings.read(ProbeSettings).probe_again:
        causes = ["bi100_probe_again is set"]
    else:
        causes = why_kernels_may_change(last_probe(node), grounds(node))
    if not causes:
        return []
    return [f"The attention kernels may change, and greedy answers with them: {'; '.join(causes)}."]


def why_kernels_may_change(last: ProbeRecord, now: dict[str, str]) -> list[str]:
    """Return the reasons why the next probe may choose other kernels. If there is none, it keeps the last choice."""
    if not last.checks:
        return ["none has been probed here yet"]
    if not last.grounds:
        return [_CHANGES["code"]]
    verdicts = [verdict.fields for verdict in last.verdicts().values()]
    changed = [name for name in _CHANGES if last.grounds[name] != now[name]]
    # These inputs matter only if one of the probed kernels is the user's own.
    if "site" in changed and not any(verdict.get("site") for verdict in verdicts):
        changed.remove("site")
    causes = [_CHANGES[name] for name in changed]
    if any(verdict.get("cause") == "out_of_time" for verdict in verdicts):
        causes.append("the last probe ran out of time for some")
    return causes


def _going_back(last: ProbeRecord, wanted: ProbeRecord) -> list[str]:
    """Return the reason for the note, if the release to return to served with other kernels."""
    same = last.contests() == wanted.contests() and last.verdicts().keys() == wanted.verdicts().keys()
    return [] if same else ["they go back to those of the earlier release"]
