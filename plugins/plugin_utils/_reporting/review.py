"""A plan in words, for each group of alike nodes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .._rollout.state import Json, NodeReport, some
from . import wording

_FILES_SHOWN = 6
_DOES = {"maintenance": "Stops", "uninstall": "Goes back to how it was found"}


class Caution(str):
    """A sentence that the page sets off from the others."""

    is_a_warning = True


def _verdict(node: NodeReport, job: str) -> str:
    plan = node.get("plan", {})
    if node["outcome"] in ("refused", "unreachable") or (node["outcome"] == "failed" and not plan):
        return f"{node['outcome'].capitalize()}: {wording.gist(node['message'])}"
    if not plan.get("pending"):
        aside = node.get("maintenance")
        return f"Stays in maintenance: {aside['reason']}" if aside else "Nothing changes, and it doesn't restart."
    does = _DOES.get(job) or ("Restarts" if plan["restart"] else "Is checked again without a restart")
    return f"{does}, because {'; '.join(plan['reasons'])}."


def _engines(installs: Json) -> Iterator[str]:
    for package, each in installs.items():
        was, version = each["was"] or "none", each["version"] or "none"
        yield f"Engine: {package} {' → '.join(dict.fromkeys((was, version)))}"
        old, new = (text.partition("+")[2].partition(".")[0] for text in (was, version))
        if old and old != new:
            yield Caution(
                f"Warning: the vendor's build ({old}) would be replaced by {f'a build for {new}' if new else 'one'} "
                "that may not run on these cards."
            )


def patch_states(patches: Json) -> Iterator[str]:
    """Yield a line for the applied patches, and one with the reason for each that the node leaves out."""
    applied = [name for name, each in patches.items() if each["state"] == "applied"]
    if applied:
        yield f"Applied: {', '.join(applied)}"
    for state in ("satisfied", "not_applicable", "drifted"):
        for name, each in patches.items():
            if each["state"] == state:
                yield f"{name} is {state.replace('_', ' ')}: {each['reason']}"


def _sentences(node: NodeReport, job: str) -> Iterator[str]:
    plan = node.get("plan", {})
    yield _verdict(node, job)
    yield from patch_states(plan.get("patches", {}))
    if not plan.get("pending"):
        return
    for kind, names in plan.get("changes", {}).items():
        if names:
            yield f"Patches {kind}: {', '.join(names)}"
    if plan.get("files"):
        yield f"Files: {some(plan['files'], _FILES_SHOWN)}"
    if plan.get("drift"):
        yield f"Hand edits that are replaced: {', '.join(plan['drift'])}"
    for each in plan.get("settings", ()):
        yield wording.change(each)
    yield from _engines(node.get("installs", {}))


def groups(report: Mapping[str, Any]) -> list[tuple[list[str], list[str]]]:
    """The names of nodes that get the same change, and sentences on it. Trouble comes first, and no change last."""
    nodes, job = report["nodes"], report.get("job", "")
    alike = wording.grouped(nodes, lambda name: tuple(_sentences(nodes[name], job)))
    urgent = {each["node"] for each in report["attention"]}

    def order(names: list[str]) -> tuple[bool, bool]:
        return names[0] not in urgent, not nodes[names[0]].get("plan", {}).get("pending")

    return sorted(((names, list(sentences)) for sentences, names in alike.items()), key=lambda group: order(group[0]))
