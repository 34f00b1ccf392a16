"""Describe a plan in sentences, once for each group of nodes that get the same change."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._base.text import first_few
from .._rollout.state import Json, NodeReport
from . import wording

_FILES_SHOWN = 6
_ACTION_BY_JOB = {"maintenance": "Stops", "uninstall": "Goes back to how it was found"}


class Caution(str):
    """A sentence that the HTML page highlights as a warning."""

    is_a_warning = True


def groups(report: Json) -> list[tuple[list[str], list[str]]]:
    """Return pairs of node names and the sentences that describe their change.

    Groups that need attention come first, and groups in which nothing changes come last.
    """
    nodes = report["nodes"]
    job = report.get("job", "")
    urgent = {trouble["node"] for trouble in report["attention"]}

    def order(group: tuple[list[str], list[str]]) -> tuple[bool, bool]:
        first_name = group[0][0]
        return first_name not in urgent, not nodes[first_name].get("plan", {}).get("pending")

    alike = wording.grouped(nodes, lambda name: tuple(_sentences(nodes[name], job)))
    return sorted(((names, list(sentences)) for sentences, names in alike.items()), key=order)


def _sentences(node: NodeReport, job: str) -> Iterator[str]:
    """Yield the lines that tell a reviewer what the plan would do to a node."""
    plan = node.get("plan", {})
    yield _summary(node, job)
    yield from patch_states(plan.get("patches", {}))
    if not plan.get("pending"):
        return
    for kind, names in plan.get("changes", {}).items():
        if names:
            yield f"Patches {kind}: {', '.join(names)}"
    for setting in plan.get("settings", ()):
        yield wording.change(setting)
    if plan.get("files"):
        yield f"Files: {first_few(plan['files'], _FILES_SHOWN)}"
    if plan.get("drift"):
        yield f"Hand edits that are replaced: {', '.join(plan['drift'])}"
    yield from _version_changes(node.get("installs", {}))


def _summary(node: NodeReport, job: str) -> str:
    """Return what happens to the node, and why."""
    plan = node.get("plan", {})
    failed_before_its_plan = node["outcome"] == "failed" and not plan
    if node["outcome"] in ("refused", "unreachable") or failed_before_its_plan:
        return f"{node['outcome'].capitalize()}: {wording.gist(node['message'])}"
    if plan.get("pending"):
        does = _ACTION_BY_JOB.get(job) or ("Restarts" if plan["restart"] else "Is checked again without a restart")
        return f"{does}, because {'; '.join(plan['reasons'])}."
    if note := node.get("maintenance"):
        return f"Stays in maintenance: {note['reason']}"
    return "Nothing changes, and it doesn't restart."


def patch_states(patches: Json) -> Iterator[str]:
    """Yield a line for the applied patches, and one with the reason for each that the node leaves out."""
    applied = [name for name, status in patches.items() if status["state"] == "applied"]
    if applied:
        yield f"Applied: {', '.join(applied)}"
    for state in ("satisfied", "not_applicable", "drifted"):
        for name, status in patches.items():
            if status["state"] == state:
                yield f"{name} is {wording.words(state)}: {status['reason']}"


def _version_changes(installs: Json) -> Iterator[str]:
    """Yield each package whose version changes, and a warning where the vendor's build would be lost."""
    for package, install in installs.items():
        old_version = install["was"] or "none"
        new_version = install["version"] or "none"
        if old_version != new_version:
            yield f"Engine: {package} {old_version} → {new_version}"
        old_build = _vendor_tag(old_version)
        new_build = _vendor_tag(new_version)
        if old_build and old_build != new_build:
            replacement = f"a build for {new_build}" if new_build else "one"
            yield Caution(
                f"Warning: the vendor's build ({old_build}) would be replaced by {replacement} "
                "that may not run on these cards."
            )


def _vendor_tag(version: str) -> str:
    """Return the vendor's tag in a version: "corex" for 0.6.3+corex.3.2.3, and "" for 0.6.3."""
    return version.partition("+")[2].partition(".")[0]
