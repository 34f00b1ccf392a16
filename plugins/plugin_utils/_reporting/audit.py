"""An audit's report: each node's own findings, and how it differs from the other nodes of its group."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...module_utils._base.vocabulary import ErrorCode
from .._rollout.state import NodeReport, some
from . import wording

KINDS = (
    *("unreachable", "error", "not_serving", "unfinished", "drift", "lost", "stale_process", "model_changed"),
    *("fell_back", "differs"),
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
    return frozenset(f"{package} {each['version']}" for package, each in node["installs"].items())


# One difference brings about those below it, so only a node's first is named.
_ASPECTS = (
    Aspect("patches", _patches, lambda node: None),
    Aspect("version", _versions, lambda node: None),
    Aspect("generation", lambda node: frozenset([str(node["generation"])]), lambda node: node["traits"]["settings"]),
    Aspect("prefill path", _path, lambda node: (node["generation"], node["traits"]["kernels"])),
)


def _odd_ones(nodes: Mapping[str, NodeReport], aspect: Aspect) -> Iterator[tuple[str, str]]:
    """Those outside the largest camp of their peers. Where two camps tie, that is all of them."""
    values = {name: value for name, node in nodes.items() if (value := aspect.value(node)) is not None}
    for peers in wording.grouped(values, lambda n: (nodes[n]["traits"]["group"], aspect.peers(nodes[n]))).values():
        camps = sorted(wording.grouped(peers, values.__getitem__).values(), key=len, reverse=True)
        tied = len(camps) > 1 and len(camps[0]) == len(camps[1])
        for camp in camps if tied else camps[1:]:
            others = camps[1] if camp is camps[0] else camps[0]
            ours, theirs = values[camp[0]], values[others[0]]
            sides = {"has": ours - theirs, "lacks": theirs - ours}
            how = " and ".join(f"{verb} {some(sorted(what))}" for verb, what in sides.items() if what)
            yield from ((name, f"Differs from {some(others, 2)} in its {aspect.name}: {how}.") for name in camp)


def _differences(nodes: Mapping[str, NodeReport]) -> dict[str, str]:
    found: dict[str, str] = {}
    for aspect in _ASPECTS:
        found.update(_odd_ones({name: node for name, node in nodes.items() if name not in found}, aspect))
    return found


def judge(report: Mapping[str, Any]) -> dict[str, Any]:
    """`report` is that of a run of `audit_info`. A node with a finding of its own is no yardstick for the others."""
    sound = {name: node for name, node in report["nodes"].items() if node.get("findings") == []}
    differences = _differences({name: node for name, node in sound.items() if not node.get("maintenance")})
    nodes = {}
    for name, node in report["nodes"].items():
        unreachable = node["outcome"] == "unreachable"
        unread = {"kind": "unreachable" if unreachable else "error", "message": node["message"] or "It wasn't audited."}
        findings = node.get("findings", [] if node.get("maintenance") else [unread])
        if name in differences:
            findings = [{"kind": "differs", "message": differences[name]}]
        outcome = "unreachable" if unreachable else "failed" if findings else "unchanged"
        message = " ".join(each["message"] for each in findings)
        code = node["code"] or (ErrorCode.FAILED.value if findings else None)
        nodes[name] = {**node, "outcome": outcome, "message": message, "code": code, "findings": findings}
    urgency = {
        n: min(KINDS.index(f["kind"]) for f in node["findings"]) for n, node in nodes.items() if node["findings"]
    }
    attention = [
        {"node": name, "outcome": nodes[name]["outcome"], "message": nodes[name]["message"]}
        for name in sorted(urgency, key=urgency.__getitem__)
    ]
    return {**report, "audit": True, "attention": attention, "ok": not attention, "nodes": nodes}
