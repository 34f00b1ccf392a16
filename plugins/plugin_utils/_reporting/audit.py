"""An audit's report: each node's own findings, and how it differs from the other nodes of its group."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass

from ...module_utils._base.text import first_few
from ...module_utils._base.vocabulary import ErrorCode
from .._rollout.state import Json, NodeReport
from . import wording

KINDS = (  # of findings, the most urgent first
    "unreachable",
    "error",
    "not_serving",
    "unfinished",
    "drift",
    "lost",
    "stale_process",
    "model_changed",
    "fell_back",
    "differs",
)


@dataclass(frozen=True)
class Aspect:
    """A property, such as the set of patches, that the nodes of a group should have in common.

    `value` returns the property, or None to leave the node out of the comparison. Two nodes are compared only if
    `peers` returns the same key for both.
    """

    name: str
    value: Callable[[NodeReport], frozenset[str] | None]
    peers: Callable[[NodeReport], Hashable]


def _patches(node: NodeReport) -> frozenset[str]:
    return frozenset(name for name, patch in node["patches"].items() if patch["state"] != "absent")


def _prefill_path(node: NodeReport) -> frozenset[str] | None:
    return frozenset([node["prefill"]["path"]]) if node["prefill"]["ranks"] else None


def _versions(node: NodeReport) -> frozenset[str]:
    return frozenset(f"{package} {install['version']}" for package, install in node["installs"].items())


# A difference in one aspect causes differences in the later ones, so only a node's first is reported. The generation is
# the hash of the patched files. A node's `traits` come from the action `audit_info`.
_ASPECTS = (
    Aspect("patches", _patches, lambda node: None),
    Aspect("version", _versions, lambda node: None),
    Aspect("generation", lambda node: frozenset([str(node["generation"])]), lambda node: node["traits"]["settings"]),
    Aspect("prefill path", _prefill_path, lambda node: (node["generation"], node["traits"]["kernels"])),
)


def urgency(finding: Json) -> int:
    """Return a number by which the most urgent finding sorts first."""
    return KINDS.index(finding["kind"])


def judge(report: Json) -> Json:
    """Return the audit's report, given the plain report of a run of `audit_info`.

    Only nodes that have no finding of their own, and aren't in maintenance, are compared with each other.
    """
    comparable = {
        name: node
        for name, node in report["nodes"].items()
        if node.get("findings") == [] and not node.get("maintenance")
    }
    differences = _differences(comparable)
    nodes = {name: _with_findings(node, differences.get(name)) for name, node in report["nodes"].items()}
    troubled = [name for name, node in nodes.items() if node["findings"]]
    troubled.sort(key=lambda name: min(map(urgency, nodes[name]["findings"])))
    attention = [
        {"node": name, "outcome": nodes[name]["outcome"], "message": nodes[name]["message"]} for name in troubled
    ]
    return {**report, "audit": True, "attention": attention, "ok": not attention, "nodes": nodes}


def _with_findings(node: NodeReport, difference: str | None) -> Json:
    """Return the node with all its findings, and with the outcome that follows from them."""
    is_unreachable = node["outcome"] == "unreachable"
    if difference:
        findings: list[Json] = [{"kind": "differs", "message": difference}]
    elif "findings" in node or node.get("maintenance"):
        findings = node.get("findings", [])
    else:
        kind = "unreachable" if is_unreachable else "error"
        findings = [{"kind": kind, "message": node["message"] or "It wasn't audited."}]
    outcome = "failed" if findings else "unchanged"
    return {
        **node,
        "outcome": "unreachable" if is_unreachable else outcome,
        "message": " ".join(finding["message"] for finding in findings),
        "code": node["code"] or (ErrorCode.FAILED.value if findings else None),
        "findings": findings,
    }


def _differences(nodes: Mapping[str, NodeReport]) -> dict[str, str]:
    """Return a sentence for each node that differs from its peers."""
    sentences: dict[str, str] = {}
    for aspect in _ASPECTS:
        alike_so_far = {name: node for name, node in nodes.items() if name not in sentences}
        sentences.update(_outliers(alike_so_far, aspect))
    return sentences


def _outliers(nodes: Mapping[str, NodeReport], aspect: Aspect) -> Iterator[tuple[str, str]]:
    """Yield the name of each node whose value isn't the most common among its peers, and a sentence on how it differs.

    If two values are tied for the most common, all of those peers are yielded.
    """
    values = {name: value for name, node in nodes.items() if (value := aspect.value(node)) is not None}
    by_peers = wording.grouped(values, lambda name: (nodes[name]["traits"]["group"], aspect.peers(nodes[name])))
    for peers in by_peers.values():
        clusters = sorted(wording.grouped(peers, lambda name: values[name]).values(), key=len, reverse=True)
        is_tied = len(clusters) > 1 and len(clusters[0]) == len(clusters[1])
        differing = clusters if is_tied else clusters[1:]  # without a largest cluster, none counts as the usual one
        for cluster in differing:
            others = clusters[1] if cluster is clusters[0] else clusters[0]
            how = _has_and_lacks(values[cluster[0]], values[others[0]])
            for name in cluster:
                yield name, f"Differs from {first_few(others, 2)} in its {aspect.name}: {how}."


def _has_and_lacks(ours: frozenset[str], theirs: frozenset[str]) -> str:
    sides = {"has": ours - theirs, "lacks": theirs - ours}
    return " and ".join(f"{verb} {first_few(sorted(items))}" for verb, items in sides.items() if items)
