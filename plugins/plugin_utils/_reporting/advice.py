"""Work out what an operator should do next about each problem of a run, with the commands for it."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...module_utils._base.vocabulary import ErrorCode
from .._rollout.state import Json, NodeReport
from . import audit, wording
from .report import DEPLOYMENT

WITHHELD = "YOUR_SECRET_VARIABLES.yml"  # a placeholder file in a command, for variables that reports don't store
_UNKNOWN_COMMAND = {"playbooks": [], "options": ["-i", "INVENTORY"], "job_options": [], "limit": "", "dropped": []}


class Command(NamedTuple):
    """A shell command that the operator can copy."""

    label: str  # empty for a step's only command, if the step's sentence already describes it
    text: str


@dataclass(frozen=True)
class NextStep:
    """What to do about some nodes, or about the run as a whole if `nodes` is empty."""

    nodes: tuple[str, ...]
    sentence: str
    commands: tuple[Command, ...]
    topic: str = ""  # the heading of the step on the HTML page
    troubles: tuple[tuple[tuple[str, ...], str], ...] = ()  # pairs of node names and the problem that they have
    changes_all: bool = False  # see Recipe


@dataclass(frozen=True)
class Recipe:
    """The advice for one kind of situation.

    `commands` is one pattern, or several by their labels. A pattern is a playbook's name and its arguments. The
    argument NODES becomes a --limit to the affected nodes, and NODE a --limit to the first of them.

    Four words may stand in place of a playbook's name. `again` repeats the run's own command, `replan` repeats it with
    --check, `apply` repeats it without --check, and `ping` tests the connection.
    """

    topic: str
    sentence: str
    commands: str | Mapping[str, str] = ""
    changes_all: bool = False  # the command acts on the whole fleet, and isn't a fix for the listed nodes


class Situation(NamedTuple):
    """Something that calls for advice, on one node or, if `node` is empty, on the run as a whole."""

    recipe: str  # a key of _RECIPES
    node: str = ""
    message: str = ""


_LOGS = {"Fetch the logs": "bundle NODES"}
_AGAIN = {"Run again": "again"}
_RECIPES = {
    "wait": Recipe("failed", "The run is still dealing with this. Wait for its end."),
    "resume": Recipe("interrupted", "Run the same command again. It goes on where it stopped.", "again"),
    "left_out": Recipe("out of service", "A rollout brings such a node back first.", "site"),
    "wedged": Recipe("wedged card", "Reboot the node, and run again. It comes back on the fallback.", "again"),
    "stranded": Recipe("out of service", "Fix the cause. The next run tries again to bring it back.", _LOGS | _AGAIN),
    "failed": Recipe("failed", "Fix the cause, and run again.", _LOGS | _AGAIN),
    "rolled_back": Recipe(
        "rolled back", "The node is back on its last good release. Fix the cause, and run again.", _LOGS | _AGAIN
    ),
    "answers": Recipe(
        "other answers",
        "If the new answers are meant, accept them. If not, fix the release and run again.",
        {"Accept the new answers": "again -e bi100_accept_answers=true"},
    ),
    "required": Recipe(
        "not as required",
        "The node serves as before. Improve the candidate, or where the figures were too noisy, measure for longer.",
        "again",
    ),
    "locked": Recipe(
        "locked",
        "Wait for the other run. Only if it has ended, take over its lock.",
        {"Take over the lock": "again -e bi100_unlock=true"},
    ),
    "refused": Recipe(
        "refused",
        "Fix the cause and run again, or go on without the refused nodes.",
        _AGAIN | {"Or leave them out": "again -e bi100_skip_refused=true"},
    ),
    "unreachable": Recipe(
        "unreachable", "Check the connection, and run again.", {"Try the connection": "ping"} | _AGAIN
    ),
    "halted": Recipe("halted", "Once that is settled, run again. Nodes that are done are left alone.", "again"),
    "outdated": Recipe("outdated plan", "Make a new plan, and review it.", "replan"),
    "deployment": Recipe(
        "rolled back", "The Deployment is back on its earlier template. Fix the cause, and run again.", "again"
    ),
    "pods": Recipe("failed", "Fix the cause, and run again.", "again"),
    "undo": Recipe(
        "partly upgraded", "To take the upgraded nodes back instead, roll back.", "rollback", changes_all=True
    ),
    "apply": Recipe("plan", "To carry out this plan, run:", "apply"),
    "maintenance": Recipe(
        "in maintenance",
        "When the work is done, return through the gate:",
        "maintenance NODES -e bi100_maintenance=false",
    ),
    # The findings of an audit, by their kind.
    "drift": Recipe(
        "edited by hand",
        "Look at the edits. Then either keep them or overwrite them.",
        {
            "See the edits. This changes nothing": "plan NODES --diff",
            "Keep them, as a patch": "capture NODE -e bi100_capture_name=hand_edits",
            "Or overwrite them, and restart the server": "site NODES -e bi100_force=true",
        },
    ),
    "lost": Recipe("patches lost", "Patch again.", "site NODES"),
    "stale_process": Recipe("old process", "Restart on the present files.", "site NODES"),
    "model_changed": Recipe("model changed", "Load the new model, and have the gate judge it.", "site NODES"),
    "fell_back": Recipe(
        "fell back",
        "Find the cause in the logs, and then probe afresh.",
        _LOGS | {"Restart the server, and probe": "site NODES -e bi100_probe_again=true"},
    ),
    "differs": Recipe(
        "differs",
        "See what a rollout would change, and roll.",
        {"See the changes. This changes nothing": "plan NODES --diff", "Roll them out": "site NODES"},
    ),
    "not_serving": Recipe(
        "not serving",
        "Find the cause in the logs, and start the server through the gate.",
        _LOGS | {"Start the server": "site NODES"},
    ),
    "unfinished": Recipe("unfinished", "Unless a rollout is running now, finish it.", "site"),
    "error": Recipe("not audited", "Fix the cause, and audit again.", "again"),
}
_RECIPE_BY_CODE: dict[str | None, str] = {
    ErrorCode.INTERRUPTED: "resume",
    ErrorCode.LOCKED: "locked",
    ErrorCode.LOCK_LOST: "locked",
    ErrorCode.OTHER_ANSWERS: "answers",
    ErrorCode.WEDGED_CARD: "wedged",
    ErrorCode.PLAN_OUTDATED: "outdated",
    ErrorCode.HAND_EDITS: "drift",
    ErrorCode.NOT_AS_REQUIRED: "required",
}


def steps(report: Json) -> list[NextStep]:
    """Return what to do next, the most urgent first. Nodes that need the same advice share a step."""
    situations = list(_problems(report))
    if not report.get("in_progress"):
        situations += _follow_ups(report)
    by_recipe = wording.grouped(situations, lambda situation: situation.recipe)
    return [_step(report, _RECIPES.get(key, _RECIPES["failed"]), alike) for key, alike in by_recipe.items()]


def caveat(report: Json) -> str:
    """Return a note on what the operator must add to the suggested commands, or "" if they are complete."""
    if "command" not in report:
        return "This report doesn't name its inventory, so put yours in place of INVENTORY."
    command = report["command"]
    if not command["dropped"]:
        return ""
    where = f" Put the variables in {WITHHELD}." if f"@{WITHHELD}" in command["options"] else ""
    return f"Add what the report doesn't keep, since it may be secret: {', '.join(command['dropped'])}.{where}"


def assignment(name: str, value: object) -> str:
    """Return the argument of `-e` that sets a variable: `name=value`, or JSON if `-e` would split the value."""
    is_simple = isinstance(value, str) and not set(value) & set(" \t\n'\"\\={")
    return f"{name}={value}" if is_simple else json.dumps({name: value}, default=str)


def _step(report: Json, recipe: Recipe, situations: Sequence[Situation]) -> NextStep:
    """Return the next step for the nodes that share a recipe, with its commands filled in for them."""
    nodes = _nodes_of(situations)
    by_message = wording.grouped(situations, lambda situation: situation.message)
    troubles = tuple((_nodes_of(alike), message) for message, alike in by_message.items() if message)
    patterns = {"": recipe.commands} if isinstance(recipe.commands, str) else recipe.commands
    commands = tuple(Command(label, _command(report, pattern, nodes)) for label, pattern in patterns.items() if pattern)
    return NextStep(nodes, recipe.sentence, commands, recipe.topic, troubles, recipe.changes_all)


def _nodes_of(situations: Sequence[Situation]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(situation.node for situation in situations if situation.node))


def _problems(report: Json) -> Iterator[Situation]:
    """Yield what is wrong with each node and with the run, the most urgent first."""
    nodes = report["nodes"]
    needing_attention = {trouble["node"]: nodes[trouble["node"]] for trouble in report["attention"]}
    for name, node in needing_attention.items():
        if report["audit"]:
            for finding in sorted(node["findings"], key=audit.urgency):
                yield Situation(finding["kind"], name, finding["message"])
        else:
            yield Situation(_recipe_for(report, node), name, node["message"])
    if report.get("in_progress"):
        return
    for name, node in nodes.items():
        if name not in needing_attention and wording.out_of_service(node):
            yield Situation("left_out", name, "It was drained or down before this run, and still is.")
    a_node_was_cut_short = any(node["code"] == ErrorCode.INTERRUPTED for node in needing_attention.values())
    halt_needs_its_own_step = not needing_attention or report["halted_code"] == ErrorCode.LOCKED
    if report.get("interrupted") and not a_node_was_cut_short:
        yield Situation("resume", message="The controller stopped before the run's end.")
    elif report["halted"] and halt_needs_its_own_step:
        yield Situation(_RECIPE_BY_CODE.get(report["halted_code"], "halted"), message=report["halted"])


def _recipe_for(report: Json, node: NodeReport) -> str:
    """Return the name of the recipe that says what to do about this node."""
    if report.get("in_progress"):
        return "wait"
    if report.get("job") == DEPLOYMENT:
        return "deployment" if node["outcome"] == "rolled_back" else "pods"
    if node["code"] in _RECIPE_BY_CODE:
        return _RECIPE_BY_CODE[node["code"]]
    if node["outcome"] == "failed" and wording.out_of_service(node):
        return "stranded"
    return node["outcome"]


def _follow_ups(report: Json) -> Iterator[Situation]:
    """Yield the next steps that fix no problem: undo a partial rollout, apply a plan, or end a maintenance."""
    nodes = report["nodes"]
    ended_early = report["halted"] or report.get("interrupted")
    if ended_early and report.get("job", "rollout") == "rollout":
        for name, node in nodes.items():
            if node["outcome"] == "upgraded":
                yield Situation("undo", name, "The new release serves here.")
    if report["check_mode"] and report["waves"] and not report["halted"]:
        yield Situation("apply")
    for name, node in nodes.items():
        if note := node.get("maintenance"):
            yield Situation("maintenance", name, f"Taken out by {note['user']}: {note['reason']}")


def _command(report: Json, pattern: str, nodes: Sequence[str]) -> str:
    """Return a recipe's command for a shell, with the run's own inventory and options."""
    original = report.get("command", _UNKNOWN_COMMAND)
    name, *arguments = pattern.split()
    if name == "ping":
        return shlex.join(["ansible", ",".join(nodes), *original["options"], "-m", "ansible.builtin.ping"])
    words = ["ansible-playbook", *_playbooks(report, name), *original["options"]]
    if "NODES" in arguments:
        words += ["--limit", ",".join(nodes)]
    elif "NODE" in arguments:
        words += ["--limit", nodes[0]]
    elif original["limit"]:
        words += ["--limit", original["limit"]]
    words += [argument for argument in arguments if argument not in ("NODES", "NODE")]
    if name == "apply" and report.get("file") and report["job"] != DEPLOYMENT:
        words += ["-e", assignment("bi100_plan", report["file"])]
    return shlex.join(words)


def _playbooks(report: Json, name: str) -> list[str]:
    """Return the playbooks that a recipe's name stands for, with the options that belong to their job."""
    if name not in ("again", "apply", "replan"):
        return [f"bi100.fleet.{name}"]
    original = report.get("command", _UNKNOWN_COMMAND)
    playbooks = original["playbooks"]
    if not playbooks or (name == "apply" and playbooks[-1].endswith(("plan", "plan.yml"))):
        playbooks = ["bi100.fleet.audit" if report["audit"] else "bi100.fleet.site"]
    only_plans = name == "replan" or (name == "again" and report["check_mode"])
    return [*playbooks, *original["job_options"], *(["--check"] if only_plans else [])]
