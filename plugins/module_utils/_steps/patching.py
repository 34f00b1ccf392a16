"""Bring a node's files to its set of patches."""

from __future__ import annotations

from .request import Result
from .target import Target, TargetSettings


def patch(node: Target, check_mode: bool, diff: bool = False) -> Result:
    """Bring the node's files to the selected patches, or in check mode only plan that."""
    force = node.settings.read(TargetSettings).force
    if check_mode:
        plan = node.patcher.plan(node.selection(), force)
    else:
        plan, _ = node.patcher.apply(node.selection(), force)
    return {
        "changed": bool(plan.changed_paths()) or plan.interrupted,
        **plan.summary(),
        **({"diff": {"prepared": plan.diff(node.secret_files())}} if diff else {}),
        "notes": [*node.place.notes(), *plan.notes()],
    }
