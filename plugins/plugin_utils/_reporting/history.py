"""The fleet's history as JSON and as text: the runs in the stored reports, and the releases on the nodes."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...module_utils._base.text import first_few
from .._rollout.state import Json
from . import stored, wording

SCHEMA = 1
RUNS_SHOWN = 20


def build(folder: Path, nodes: Mapping[str, Json], limited: bool) -> dict[str, Any]:
    """Return the history. If the play is `limited` to some nodes, runs that included none of them are left out."""

    def run_of(report: Json) -> Json | None:
        includes_a_node = bool(report["nodes"].keys() & nodes.keys())
        return _run_entry(report) if includes_a_node or not limited else None

    notes: list[str] = []
    runs = sorted(stored.search(folder, run_of, left_out=notes), key=lambda run: -run["started"])
    return {"schema": SCHEMA, "runs": runs, "nodes": nodes, "notes": notes}


def _run_entry(report: Json) -> dict[str, Any]:
    """Return the history's entry for a run's report."""
    nodes = report["nodes"]
    names_by_change: dict[str, list[str]] = {}
    for name, node in nodes.items():
        for change in _planned_changes(node.get("plan", {})):
            names_by_change.setdefault(change, []).append(name)
    return {
        **{key: report[key] for key in ("run", "ok", "halted", "check_mode")},
        "started": float(report["started"]),
        **{key: report.get(key) for key in ("job", "by", "inventory")},
        "summary": wording.headline(report),
        "outcomes": wording.grouped(nodes, lambda name: nodes[name]["outcome"]),
        "comparisons": {name: node["comparison"] for name, node in nodes.items() if "comparison" in node},
        "changes": [{"change": change, "nodes": names} for change, names in names_by_change.items()],
    }


def _changes(plan: Json) -> Iterator[str]:
    """Yield a line for each kind of change to the patches, and for each setting that changes."""
    yield from (f"Patches {kind}: {', '.join(names)}" for kind, names in plan.get("changes", {}).items() if names)
    yield from map(wording.change, plan.get("settings", ()))


def _planned_changes(plan: Json) -> list[str]:
    """Return a line for each change in a node's plan.

    If the plan lists no changed patches or settings, the line gives the old and new generation (the hash of the patched
    files). If those are equal too, the lines give the plan's reasons.
    """
    if not plan.get("pending"):
        return []
    if changes := list(_changes(plan)):
        return changes
    if plan["generation"] != plan["previous_generation"]:
        return [f"Generation: {plan['previous_generation']} → {plan['generation']}"]
    return [f"Because {reason}" for reason in plan["reasons"]]


def text(history: Json, options: Sequence[str]) -> str:
    """Return the history for a terminal. `options` are the Ansible options, such as -i, for the suggested command."""
    runs = history["runs"]
    nodes = history["nodes"]
    lines = ["Runs, newest first:" if runs else "No run has left a report in bi100_report_dir."]
    lines += [f"  {line}" for run in runs[:RUNS_SHOWN] for line in _run_lines(run)]
    if len(runs) > RUNS_SHOWN:
        lines.append(f"  history.json has {len(runs) - RUNS_SHOWN} earlier runs.")
    lines += [f"  {note}" for note in history["notes"]]
    for release_lines, names in wording.grouped(nodes, lambda name: tuple(_release_lines(nodes[name]))).items():
        lines += ["", f"Releases of {first_few(names, 8)}:"]
        dates = {release["name"]: wording.utc(release["time"]) for release in nodes[names[0]]["releases"]}
        lines += [f"  {dates[name]}  {name}  {line}" if name else f"      {line}" for name, line in release_lines]
    if any(node["releases"] for node in nodes.values()):
        command = shlex.join(["ansible-playbook", *options, "bi100.fleet.rollback", "-e", "bi100_rollback_to=NAME"])
        lines += ["", "To return to a release, give the name after its date, with --limit unless all nodes have it:"]
        lines.append(f"  {command}")
    return "\n".join(map(_printable, lines))


def _printable(line: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in line)


def _run_lines(run: Json) -> Iterator[str]:
    """Yield the lines that show one run: its headline, its outcomes and what it changed."""
    yield f"{wording.utc(run['started'])}  {run['run']}  {', '.join(_run_facts(run))}"
    yield f"    {run['summary']}"
    for outcome, names in run["outcomes"].items():
        if outcome != "unchanged" and not run["check_mode"]:
            yield f"    {wording.words(outcome).capitalize()}: {first_few(names)}"
    for comparison in run["comparisons"].values():
        yield from (f"    {line}" for line in wording.comparison({"comparison": comparison}))
    fleet_size = sum(map(len, run["outcomes"].values()))
    for names, changes in wording.grouped(run["changes"], lambda change: tuple(change["nodes"])).items():
        where = "" if len(names) == fleet_size else f" ({first_few(names)})"
        yield from (f"    {change['change']}{where}" for change in changes)


def _run_facts(run: Json) -> Iterator[str]:
    """Yield what the run did, who started it, and on which inventory."""
    if run["job"] or not run["check_mode"]:
        yield run["job"] or "run"
    if run["check_mode"]:
        yield "only planned"
    if by := run["by"]:
        yield f"by {by['user']} on {by['controller']}"
    inventory = run["inventory"] or {}
    if inventory.get("commit"):
        yield f"inventory at {inventory['commit'][:12]}"
    if inventory.get("dirty"):
        yield "uncommitted edits"


def _release_lines(node: Json) -> Iterator[tuple[str, str]]:
    """Yield the lines that describe a node's releases, as pairs of a release's name and a line.

    Only a release's first line has its name, and the caller puts the date in front of that line. The others have "".
    """
    for release in node["releases"]:
        yield release["name"], ", ".join(_release_facts(release))
        if release["patches"] != []:
            yield "", f"Patches: {', '.join(release['patches'] or ['not readable'])}"
        # If every patch was added, a line of changes would only repeat the line above.
        all_are_new = release["changes"].get("added") == release["patches"]
        for line in _changes({**release, "changes": {}} if all_are_new else release):
            yield "", line
    for note in node["notes"]:
        yield "", note
    if node["error"]:
        yield "", node["error"]
    elif not node["releases"]:
        yield "", "No rollout has come to it."


def _release_facts(release: Json) -> Iterator[str]:
    """Yield the phrases that describe one of a node's releases."""
    yield f"generation {release['generation']}"
    if release["image"]:
        yield f"image {release['image'].rpartition(':')[2][:12]}"
    if release["name"] == "0":
        yield "as found"
    if release["serving"]:
        yield "serving"
    if not release["has_server"]:
        yield "no server"
