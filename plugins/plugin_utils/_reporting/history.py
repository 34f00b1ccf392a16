"""The runs in the kept reports and the releases on the nodes, as JSON and as text."""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...module_utils._base.errors import Refusal
from .._rollout.state import Json, some
from . import stored, wording

SCHEMA = 1
RUNS_SHOWN = 20


def build(folder: Path, nodes: Mapping[str, Json], limited: bool) -> dict[str, Any]:
    """Where the play is `limited`, only the runs that came to one of its nodes."""
    runs, notes = [], []
    for path in stored.paths(folder):
        try:
            report = stored.read(path)
            if not limited or report["nodes"].keys() & nodes.keys():
                runs.append(_run(report))
        except Refusal as refusal:
            notes.append(f"{refusal}, and is left out.")
        except stored.UNREADABLE as error:
            notes.append(f"{path} can't be read as a report ({error!r}), and is left out.")
    runs.sort(key=lambda run: -run["started"])
    return {"schema": SCHEMA, "runs": runs, "nodes": nodes, "notes": notes}


def _run(report: Json) -> dict[str, Any]:
    nodes = report["nodes"]
    sentences = [(line, name) for name, node in nodes.items() for line in _changed(node.get("plan", {}))]
    changes = wording.grouped(sentences, lambda pair: pair[0])
    return {
        **{key: report[key] for key in ("run", "ok", "halted", "check_mode")},
        "started": float(report["started"]),
        **{key: report.get(key) for key in ("job", "by", "inventory")},
        "summary": wording.headline(report),
        "outcomes": wording.grouped(nodes, lambda name: nodes[name]["outcome"]),
        "comparisons": {name: node["comparison"] for name, node in nodes.items() if "comparison" in node},
        "changes": [{"change": line, "nodes": [name for _, name in pairs]} for line, pairs in changes.items()],
    }


def _changes(plan: Json) -> Iterator[str]:
    yield from (f"Patches {kind}: {', '.join(names)}" for kind, names in plan.get("changes", {}).items() if names)
    yield from map(wording.change, plan.get("settings", ()))


def _changed(plan: Json) -> list[str]:
    """A report that names no patches still has the generations and the reasons."""
    if not plan.get("pending"):
        return []
    said = [*_changes(plan)]
    if not said and plan["generation"] != plan["previous_generation"]:
        return [f"Generation: {plan['previous_generation']} → {plan['generation']}"]
    return said or [f"Because {reason}" for reason in plan["reasons"]]


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(moment))


def _listed(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def _run_lines(run: Json) -> Iterator[str]:
    by, inventory = run["by"] or {}, run["inventory"] or {}
    job = _listed(run["job"], run["check_mode"] and "only planned")
    commit = inventory.get("commit") and f"inventory at {inventory['commit'][:12]}"
    facts = (by and f"by {by['user']} on {by['controller']}", commit, inventory.get("dirty") and "uncommitted edits")
    yield f"{_when(run['started'])}  {run['run']}  {_listed(job or 'run', *facts)}"
    yield f"    {run['summary']}"
    for outcome, names in run["outcomes"].items():
        if outcome != "unchanged" and not run["check_mode"]:
            yield f"    {outcome.replace('_', ' ').capitalize()}: {some(names)}"
    for comparison in run["comparisons"].values():
        yield from (f"    {line}" for line in wording.comparison({"comparison": comparison}))
    for names, changes in wording.grouped(run["changes"], lambda each: tuple(each["nodes"])).items():
        everyone = len(names) == sum(map(len, run["outcomes"].values()))
        yield from (f"    {each['change']}" + ("" if everyone else f" ({some(names)})") for each in changes)


def _releases(node: Json) -> Iterator[tuple[str, str]]:
    """Lines, each with the name of the release whose date belongs in front of it."""
    for each in node["releases"]:
        marks = (
            each["name"] == "0" and "as found",
            each["serving"] and "serving",
            not each["has_server"] and "no server",
        )
        image = each["image"] and f"image {each['image'].rpartition(':')[2][:12]}"
        yield each["name"], _listed(f"generation {each['generation']}", image, *marks)
        if each["patches"] != []:
            yield "", f"Patches: {', '.join(each['patches'] or ['not readable'])}"
        added = each["changes"].get("added") == each["patches"]
        yield from (("", line) for line in _changes({**each, "changes": {}} if added else each))
    empty = [] if node["releases"] or node["error"] else ["No rollout has come to it."]
    yield from (("", line) for line in (*node["notes"], *empty, *filter(None, [node["error"]])))


def text(found: Json, options: Sequence[str]) -> str:
    """`options` make a command of Ansible reach the same fleet."""
    runs, nodes = found["runs"], found["nodes"]
    lines = ["Runs, newest first:" if runs else "No run has left a report in bi100_report_dir."]
    lines += [f"  {line}" for run in runs[:RUNS_SHOWN] for line in _run_lines(run)]
    lines += [f"  history.json has {len(runs) - RUNS_SHOWN} earlier runs."] if runs[RUNS_SHOWN:] else []
    lines += [f"  {note}" for note in found["notes"]]
    for said, names in wording.grouped(nodes, lambda name: tuple(_releases(nodes[name]))).items():
        lines += ["", f"Releases of {some(names, 8)}:"]
        dates = {each["name"]: _when(each["time"]) for each in nodes[names[0]]["releases"]}
        lines += [f"  {dates[name]}  {name}  {line}" if name else f"      {line}" for name, line in said]
    if any(node["releases"] for node in nodes.values()):
        command = shlex.join(["ansible-playbook", *options, "bi100.fleet.rollback", "-e", "bi100_rollback_to=NAME"])
        lines += ["", "To return to a release, give the name after its date, with --limit unless all nodes have it:"]
        lines += [f"  {command}"]
    return "\n".join("".join(letter if letter.isprintable() else " " for letter in line) for line in lines)
