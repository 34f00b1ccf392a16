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
    """Something on which the nodes of a group should agree, if they have the same `peers`. None is not compared."""

    name: str
    value: Callable[[NodeReport], frozenset[str] | None]
    peers: Callable[[NodeReport], Hashable]


def _patches(node: NodeReport) -> frozenset[str]:
    return frozenset(name for name, patch in node["patches"].items() if patch["state"] != "absent")


def _path(node: NodeReport) -> frozenset[str] | None:
    return frozenset([node["prefill"]["path"]]) if node["prefill"]["ranks"] else None


def _versions(node: NodeReport) -> frozenset[str]:
    return frozenset(f"{package} {install['version']}" for package, install in node["installs"].items())


# One difference brings about those below it, so only a node's first is named.
_ASPECTS = (
    Aspect("patches", _patches, lambda node: None),
    Aspect("version", _versions, lambda node: None),
    Aspect("generation", lambda node: frozenset([str(node["generation"])]), lambda node: node["traits"]["settings"]),
    Aspect("prefill path", _path, lambda node: (node["generation"], node["traits"]["kernels"])),
)


def urgency(finding: Json) -> int:
    """Return a number by which the most urgent finding sorts first."""
    return KINDS.index(finding["kind"])


def judge(report: Json) -> Json:
    """Return the audit's report, from that of a run of `audit_info`.

    A node with a finding of its own is no yardstick for the others.
    """
    yardsticks = {
        name: node
        for name, node in report["nodes"].items()
        if node.get("findings") == [] and not node.get("maintenance")
    }
    differences = _differences(yardsticks)
    nodes = {name: _judged(node, differences.get(name)) for name, node in report["nodes"].items()}
    troubled = [name for name, node in nodes.items() if node["findings"]]
    troubled.sort(key=lambda name: min(map(urgency, nodes[name]["findings"])))
    attention = [
        {"node": name, "outcome": nodes[name]["outcome"], "message": nodes[name]["message"]} for name in troubled
    ]
    return {**report, "audit": True, "attention": attention, "ok": not attention, "nodes": nodes}


def _judged(node: NodeReport, difference: str | None) -> Json:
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
        sentences.update(_odd_ones(alike_so_far, aspect))
    return sentences


def _odd_ones(nodes: Mapping[str, NodeReport], aspect: Aspect) -> Iterator[tuple[str, str]]:
    """Yield each node outside the largest camp of its peers, with a sentence. Where two camps tie, that is all."""
    values = {name: value for name, node in nodes.items() if (value := aspect.value(node)) is not None}
    by_peers = wording.grouped(values, lambda name: (nodes[name]["traits"]["group"], aspect.peers(nodes[name])))
    for peers in by_peers.values():
        camps = sorted(wording.grouped(peers, lambda name: values[name]).values(), key=len, reverse=True)
        is_tied = len(camps) > 1 and len(camps[0]) == len(camps[1])
        differing = camps if is_tied else camps[1:]  # without a largest camp, none counts as the usual one
        for camp in differing:
            others = camps[1] if camp is camps[0] else camps[0]
            how = _has_and_lacks(values[camp[0]], values[others[0]])
            for name in camp:
                yield name, f"Differs from {first_few(others, 2)} in its {aspect.name}: {how}."


def _has_and_lacks(ours: frozenset[str], theirs: frozenset[str]) -> str:
    sides = {"has": ours - theirs, "lacks": theirs - ours}
    return " and ".join(f"{verb} {first_few(sorted(items))}" for verb, items in sides.items() if items)
