"""Facts about the whole fleet that each node stores, so that a later run can use another controller.

A contest is the timing trial in which a probe ranks the kernels that gave right results.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Mapping, Sequence

from .node import Node


@dataclass(frozen=True)
class FleetNotes:
    """What the action sends for the node to store."""

    hung: Sequence[Mapping[str, str]] = ()  # the kernel families that have hung a model of card, on any node
    contests: Sequence[Mapping[str, Any]] = ()  # the contests that any node has held
    weights: Mapping[str, Any] | None = None  # by balancer, the weights to restore after this node's soak


def keep_probes(node: Node) -> None:
    """Store the fleet's kernel hangs and contests on this node."""
    notes = node.settings.read(FleetNotes)
    _keep(node, "fleet_hangs", list(notes.hung))
    _keep(node, "fleet_contests", list(notes.contests))


def contests(node: Node) -> list[Mapping[str, Any]]:
    """Return the fleet's contests between kernels, as this node has kept them."""
    return list(node.store.load("fleet_contests").get("noted", ()))


def hangs(node: Node) -> list[Mapping[str, str]]:
    """Return the kernel families that have hung a card anywhere in the fleet, as this node has kept them."""
    return list(node.store.load("fleet_hangs").get("noted", ()))


def keep_weights(node: Node) -> None:
    """Keep the balancers' usual weights during this node's soak, and forget them after it."""
    _keep(node, "usual_weights", node.settings.read(FleetNotes).weights)


def weights(node: Node) -> Mapping[str, Any]:
    """Return the usual weights that an unfinished soak of this node has yet to restore."""
    return dict(node.store.load("usual_weights").get("noted", {}))


def _keep(node: Node, name: str, noted: object) -> None:
    """Store a note, or remove it if it is empty."""
    if noted:
        node.store.save(name, {"noted": noted})
    else:
        node.store.remove(name)
