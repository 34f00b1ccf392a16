"""The checks that the gate didn't judge on the nodes that passed it.

Each such check leaves a gap in what was proven. Its `Gap` says whether that is unusual, usual, or due to a feature that
isn't configured.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...module_utils._base.vocabulary import Gap
from .._rollout.state import Json, NodeReport
from . import wording


@dataclass(frozen=True)
class Unproven:
    """Checks that weren't judged for one reason, on the same nodes."""

    checks: tuple[str, ...]
    reason: str
    nodes: tuple[str, ...]


def gap(check: Json) -> str | None:
    """Return the kind of gap that a check leaves, or None if it was judged.

    Older releases didn't record the kind, so their gaps count as unusual.
    """
    return check.get("gap", Gap.UNUSUAL) if check["outcome"] == "not_judged" else None


def of_node(node: NodeReport, kind: Gap) -> list[Json]:
    """Return the node's checks that leave this kind of gap. For a node that has an error code, return none."""
    return [] if node["code"] else [check for check in node.get("gate", ()) if gap(check) == kind]


def of_fleet(report: Json, kind: Gap) -> list[Unproven]:
    """Return the fleet's gaps of this kind, with checks grouped if they have the same reason on the same nodes."""
    nodes_by_check: dict[tuple[str, str], list[str]] = {}
    for name, node in report["nodes"].items():
        for check in of_node(node, kind):
            nodes_by_check.setdefault((check["name"], check["reason"]), []).append(name)
    checks_by_reason: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for (check_name, reason), names in nodes_by_check.items():
        checks_by_reason.setdefault((reason, tuple(names)), []).append(check_name)
    return [Unproven(tuple(checks), reason, names) for (reason, names), checks in checks_by_reason.items()]


def count(gaps: list[Unproven]) -> str:
    """Return how many different checks these are, such as "3 checks"."""
    return wording.count(len({check for gap in gaps for check in gap.checks}), "check")
