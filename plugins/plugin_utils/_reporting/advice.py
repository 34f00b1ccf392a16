"""What to do next about each trouble of a run, with the commands for it."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...module_utils._base.vocabulary import ErrorCode
from .._rollout.state import NodeReport
from . import audit, wording
from .report import DEPLOYMENT

Report = Mapping[str, Any]
WITHHELD = "YOUR_SECRET_VARIABLES.yml"  # in a command, for the variables that a report doesn't keep
_UNKNOWN = {"playbooks": [], "options": ["-i", "INVENTORY"], "job_options": [], "limit": "", "dropped": []}


@dataclass(frozen=True)
class Step:
    """`troubles` are the messages that call for it, each with its nodes. `nodes` is empty for the run as a whole."""

    nodes: tuple[str, ...]
    sentence: str
    commands: tuple[str, ...]
    topic: str = ""
    troubles: tuple[tuple[tuple[str, ...], str], ...] = ()


@dataclass(frozen=True)
class Way:
    """Each command is a playbook's name and its arguments, where NODES and NODE limit it to those.

    In place of a name, `again` is the run's own command, `replan` and `apply` are that with and without check mode,
    and `ping` tries the connection.
    """

    topic: str
    sentence: str
    commands: tuple[str, ...] = ()


_LOGS = "bundle NODES"
_WAYS = {
    "wait": Way("failed", "The run is still dealing with this. Wait for its end."),
    "resume": Way("interrupted", "Run the same command again. It goes on where it stopped.", ("again",)),
    "left_out": Way("out of service", "A rollout brings such a node back first.", ("site",)),
    "wedged": Way("wedged card", "Reboot the node, and run again. It comes back on the fallback.", ("again",)),
    "stranded": Way("out of service", "Fetch the logs, mend the cause, and run again to retry.", (_LOGS, "again")),
    "failed": Way("failed", "Fetch the logs, mend the cause, and run again.", (_LOGS, "again")),
    "rolled_back": Way(
        "rolled back",
        "The last good release serves again. Fetch the logs, mend the cause, and run again.",
        (_LOGS, "again"),
    ),
    "answers": Way(
        "other answers",
        "If the new answers are meant, accept them. If not, mend the release and run again.",
        ("again -e bi100_accept_answers=true",),
    ),
    "required": Way(
        "not as required",
        "The node serves as before. Improve the candidate, or where the figures were too noisy, measure for longer.",
        ("again",),
    ),
    "locked": Way(
        "locked", "Wait for the other run. Only if it has ended, take over its lock.", ("again -e bi100_unlock=true",)
    ),
    "refused": Way(
        "refused",
        "Mend the cause and run again, or go on without the refused nodes.",
        ("again", "again -e bi100_skip_refused=true"),
    ),
    "unreachable": Way("unreachable", "Check the connection, and run again.", ("ping", "again")),
    "halted": Way("halted", "Once that is settled, run again. Nodes that are done are left alone.", ("again",)),
    "outdated": Way("outdated plan", "Make a new plan, and review it.", ("replan",)),
    "deployment": Way(
        "rolled back", "The Deployment is back on its earlier template. Mend the cause, and run again.", ("again",)
    ),
    "pods": Way("failed", "Mend the cause, and run again.", ("again",)),
    "undo": Way("partly upgraded", "To take the upgraded nodes back instead, roll back.", ("rollback",)),
    "apply": Way("plan", "To carry out this plan, run:", ("apply",)),
    "maintenance": Way(
        "in maintenance",
        "When the work is done, return through the gate:",
        ("maintenance NODES -e bi100_maintenance=false",),
    ),
    # The findings of an audit, by their kind.
    "drift": Way(
        "edited by hand",
        "See the edits. Then keep them as a patch, or replace them.",
        ("plan NODES --diff", "capture NODE -e bi100_capture_name=hand_edits", "site NODES -e bi100_force=true"),
    ),
    "lost": Way("patches lost", "Patch again.", ("site NODES",)),
    "stale_process": Way("old process", "Restart on the present files.", ("site NODES",)),
    "model_changed": Way("model changed", "Load the new model, and have the gate judge it.", ("site NODES",)),
    "fell_back": Way(
        "fell back",
        "Fetch the logs for the cause, and then probe afresh.",
        (_LOGS, "site NODES -e bi100_probe_again=true"),
    ),
    "differs": Way("differs", "See what a rollout would change, and roll.", ("plan NODES --diff", "site NODES")),
    "not_serving": Way("not serving", "Fetch the logs, and start the server through the gate.", (_LOGS, "site NODES")),
    "unfinished": Way("unfinished", "Unless a rollout is running now, finish it.", ("site",)),
    "error": Way("not audited", "Mend the cause, and audit again.", ("again",)),
}
_BY_CODE: dict[str | None, str] = {
    ErrorCode.INTERRUPTED: "resume",
    ErrorCode.LOCKED: "locked",
    ErrorCode.LOCK_LOST: "locked",
    ErrorCode.OTHER_ANSWERS: "answers",
    ErrorCode.WEDGED_CARD: "wedged",
    ErrorCode.PLAN_OUTDATED: "outdated",
    ErrorCode.HAND_EDITS: "drift",
    ErrorCode.NOT_AS_REQUIRED: "required",
}


def assignment(name: str, value: object) -> str:
    """For `-e`, which would split a value at its spaces."""
    simple = isinstance(value, str) and not set(value) & set(" \t\n'\"\\={")
    return f"{name}={value}" if simple else json.dumps({name: value}, default=str)


def _command(report: Report, pattern: str, nodes: Sequence[str]) -> str:
    given = report.get("command", _UNKNOWN)
    name, *rest = pattern.split()
    if name == "ping":
        return shlex.join(["ansible", ",".join(nodes), *given["options"], "-m", "ansible.builtin.ping"])
    limit = ",".join(nodes) if "NODES" in rest else nodes[0] if "NODE" in rest else given["limit"]
    playbooks = [f"bi100.fleet.{name}"]
    if name in ("again", "apply", "replan"):
        only_plans = (
            name == "apply" and given["playbooks"][-1:] and given["playbooks"][-1].endswith(("plan", "plan.yml"))
        )
        usual = [f"bi100.fleet.{'audit' if report['audit'] else 'site'}"]
        playbooks = [*(usual if only_plans else given["playbooks"] or usual), *given["job_options"]]
        playbooks += ["--check"] * (name == "replan" or (name == "again" and report["check_mode"]))
    more = [word for word in rest if word not in ("NODES", "NODE")]
    if name == "apply" and report.get("file") and report["job"] != DEPLOYMENT:
        more += ["-e", assignment("bi100_plan", report["file"])]
    return shlex.join(
        ["ansible-playbook", *playbooks, *given["options"], *(["--limit", limit] if limit else []), *more]
    )


def _way(report: Report, node: NodeReport) -> str:
    if report.get("in_progress"):
        return "wait"
    if report.get("job") == DEPLOYMENT:
        return "deployment" if node["outcome"] == "rolled_back" else "pods"
    if node["code"] in _BY_CODE:
        return _BY_CODE[node["code"]]
    return "stranded" if node["outcome"] == "failed" and wording.out_of_service(node) else node["outcome"]


def _troubles(report: Report) -> Iterator[tuple[str, str, str]]:
    """Each one's way, node and message, the most urgent first."""
    nodes, urgent = report["nodes"], dict.fromkeys(each["node"] for each in report["attention"])
    for name in urgent:
        if report["audit"]:
            findings = sorted(nodes[name]["findings"], key=lambda each: audit.KINDS.index(each["kind"]))
            yield from ((each["kind"], name, each["message"]) for each in findings)
        else:
            yield _way(report, nodes[name]), name, nodes[name]["message"]
    for name, node in nodes.items():
        if name not in urgent and wording.out_of_service(node) and not report.get("in_progress"):
            yield "left_out", name, "It was drained or down before this run, and still is."
    halt_needs_its_own_step = not urgent or report["halted_code"] == ErrorCode.LOCKED
    if report.get("interrupted") and not any(nodes[name]["code"] == ErrorCode.INTERRUPTED for name in urgent):
        yield "resume", "", "The controller stopped before the run's end."
    elif report["halted"] and not report.get("in_progress") and halt_needs_its_own_step:
        yield _BY_CODE.get(report["halted_code"], "halted"), "", report["halted"]


def _options(report: Report) -> Iterator[tuple[str, str, str]]:
    """What an operator may want to do, though nothing is wrong with these nodes."""
    nodes = report["nodes"]
    if (report["halted"] or report.get("interrupted")) and report.get("job", "rollout") == "rollout":
        upgraded = (name for name, node in nodes.items() if node["outcome"] == "upgraded")
        yield from (("undo", name, "The new release serves here.") for name in upgraded)
    if report["check_mode"] and report["waves"] and not report["halted"]:
        yield "apply", "", ""
    for name, node in nodes.items():
        if note := node.get("maintenance"):
            yield "maintenance", name, f"Taken out by {note['user']}: {note['reason']}"


def steps(report: Report) -> list[Step]:
    """Nodes that need the same share a step."""
    found = []
    entries = [*_troubles(report), *(() if report.get("in_progress") else _options(report))]
    for key, alike in wording.grouped(entries, lambda entry: entry[0]).items():
        way, nodes = _WAYS.get(key, _WAYS["failed"]), tuple(dict.fromkeys(name for _, name, _ in alike if name))
        by_message = wording.grouped((entry for entry in alike if entry[2]), lambda entry: entry[2]).items()
        troubles = tuple((tuple(name for _, name, _ in same if name), message) for message, same in by_message)
        commands = tuple(_command(report, each, nodes) for each in way.commands)
        found.append(Step(nodes, way.sentence, commands, way.topic, troubles))
    return found


def caveat(report: Report) -> str:
    """What the commands lack, if anything."""
    if "command" not in report:
        return "This report doesn't name its inventory, so put yours in place of INVENTORY."
    dropped = ", ".join(report["command"]["dropped"])
    where = f" Put the variables in {WITHHELD}." if f"@{WITHHELD}" in report["command"]["options"] else ""
    return dropped and f"Add what the report doesn't keep, since it may be secret: {dropped}.{where}"
