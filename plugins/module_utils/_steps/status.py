"""A node's present status and its record of earlier rollouts. Reads only."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from .._base.errors import Failure, Refusal
from .._base.jobs import Rollout
from .._base.past import Past
from .node import Node
from .plan import survey
from .progress import Progress
from .request import Result


def status(node: Node) -> Result:
    """Return whether the node serves, whether we have drained it, and its record of earlier rollouts.

    If the target is a stored release, check instead that the node runs that release, and fail if it doesn't.
    """
    if node.release_to_restore:
        return _check_release(node)
    service = node.present
    serving = bool(service.listener()) and service.last_client().healthy()
    return {"serving": serving, "taken_out": Progress(node).taken_out(), "past": past(node).dump()}


def _check_release(node: Node) -> Result:
    """Fail unless the node's files, process and command are those of its release."""
    result = survey(replace(node, planning=True), restarts=False)
    details = {key: result[key] for key in ("serving", "left_out")}
    if reasons := result["plan"]["reasons"]:
        raise Failure(f"The node doesn't run its release: {'; '.join(reasons)}.", **details)
    return details


def past(node: Node) -> Past:
    """Return what the node remembers of earlier rollouts."""
    releases = node.releases
    return Past(
        touched=bool(releases.good),
        finished=releases.undo_of,
        attempt=releases.attempt,
        lacks_id=bool(releases.undo and not releases.undo_of),
        stood=Progress(node).record().balancer,
        current_generation=_current_generation(node) if node.traits.rollout is Rollout.CATCHES_UP else "",
    )


def _current_generation(node: Node) -> str:
    """Return the wanted generation if it is that of the last good release, and else nothing."""
    with contextlib.suppress(Refusal):
        if node.wants_last_good():
            return node.plan.generation
    return ""
