"""The phrases that the terminal's tables and the HTML page have in common."""

from __future__ import annotations

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

from ...module_utils._base.vocabulary import ErrorCode
from .._rollout.outcomes import BETWEEN_FAILURES
from .._rollout.state import Json, NodeReport
from . import kernels

_DONE = ("upgraded", "restarted", "stopped", "returned", "uninstalled", "compared", "rolled_back")
_JOBS = {
    "rollback": "rollback",
    "restart": "restart",
    "maintenance": "maintenance run",
    "return": "return from maintenance",
    "uninstall": "uninstall",
    "benchmark": "benchmark",
    "compare": "comparison",
}
_AUDIT_OUTCOMES = {"unchanged": "in order", "failed": "needs attention"}
_ORDINARY_FIRST_WORD = re.compile(r"(the|an?|no|it|its|would|not)\b(?![-_.])")

Report = Mapping[str, Any]
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Return the items by their key, in the order in which they came."""
    groups: dict[Key, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def count(number: int, noun: str = "node") -> str:
    """Return a number with its noun, such as "1 node" or "1,200 calls"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def duration(seconds: float) -> str:
    """Return a length of time in at most two units, such as "63.2 ms" or "1 min 38 s"."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    if seconds < 59.95:
        return f"{seconds:.3g} s"
    minutes, odd_seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {odd_seconds} s" if odd_seconds else f"{minutes} min"
    hours, odd_minutes = divmod(minutes, 60)
    return f"{hours} h {odd_minutes} min" if odd_minutes else f"{hours} h"


def utc(moment: float) -> str:
    """Return a Unix time as a date, to the minute."""
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(moment))


def words(state: str) -> str:
    """Return an identifier from the report, such as "rolled_back", with spaces for its underscores."""
    return state.replace("_", " ")


def sentence(clause: str) -> str:
    """Return a clause as a sentence. Only common first words are capitalized, since any other may be a name."""
    if _ORDINARY_FIRST_WORD.match(clause):
        clause = clause[0].upper() + clause[1:]
    return f"{clause}." if clause[-1:].isalnum() else clause


def gists(message: str) -> list[str]:
    """Return a one-line summary of each failure in a message, such as a step's and then its rollback's.

    A summary is the failure's first line. If that introduces a log, the log's last line is added.
    """
    lines = []
    for failure in message.split(BETWEEN_FAILURES):
        if failure.strip():
            first, *log = failure.strip().splitlines()
            lines.append(f"{first} ... {log[-1]}" if log and first.endswith(":") else first)
    return lines


def gist(message: str) -> str:
    """Return a failure's message as one line."""
    return " ".join(gists(message))


def old_to_new(old: str, new: str) -> str:
    """Return both values with an arrow between them, or one if they are the same."""
    return old if old == new else f"{old} → {new}"


def change(setting: Json) -> str:
    """Return the line that gives a setting's old and new value."""
    return f"{setting['name']}: {_value(setting.get('old'))} → {_value(setting.get('new'))}"


def _value(value: object) -> object:
    if value is None:
        return "not set"
    return "set" if value is True else value


def notes(nodes: Json) -> list[str]:
    """Return the notes of all nodes and of their plans, each once."""
    unique: set[str] = set()
    for node in nodes.values():
        unique.update(node.get("notes", ()), node.get("plan", {}).get("notes", ()))
    return sorted(unique)


def has_prefill_path(node: NodeReport) -> bool:
    """Return whether the report has a prefill path to show for the node.

    That takes a smoke test or an audit in this run, and a server with the patch prefill_dispatch.
    """
    run_looked = "smoke" in node or "findings" in node
    state = node["patches"].get("prefill_dispatch", {}).get("state")
    dispatches = bool(node["prefill"]["ranks"]) or state not in (None, "not_applicable")
    return run_looked and dispatches


def decode(node: NodeReport) -> Json | None:
    """Return the decode path, where the ranks recorded one."""
    return node["decode"] if node.get("decode", {}).get("ranks") else None


def first_token(node: NodeReport) -> tuple[float | None, float | None]:
    """Return the seconds to the first token in the last good record, and in this run."""
    return node.get("before", {}).get("first_token_s"), node.get("smoke", {}).get("first_token_s")


def probe_verdicts(node: NodeReport) -> dict[str, str]:
    """Return the probe's result for each patch: the path that it chose, or "failed".

    prefill_dispatch and long_decode are left out if the workers recorded which kernel really served, or if the node has
    a message of its own. Either tells more than the probe does.
    """
    was_seen_serving = {"prefill_dispatch": bool(node["prefill"]["ranks"]), "long_decode": bool(decode(node))}
    verdicts = {}
    for patch, check in node.get("checks", {}).items():
        is_superseded = patch in was_seen_serving and (was_seen_serving[patch] or node["message"])
        if not is_superseded:
            verdicts[patch] = check["path"] if check["passed"] else "failed"
    return verdicts


def timers(node: NodeReport) -> list[tuple[str, str, str]]:
    """Return each attention timer's name, calls and total."""
    by_name = node.get("smoke", {}).get("timers", {})
    return [
        (name, count(timer["count"], "call"), duration(timer["total_ms"] / 1000)) for name, timer in by_name.items()
    ]


def comparison(node: Mapping[str, Any]) -> list[str]:
    """Return two lines, the summary of the node's comparison and the path of its page, or [] if it has none."""
    result = node.get("comparison")
    return [result["summary"], f"Comparison: {result['page']}"] if result else []


def is_restored(node: NodeReport) -> bool:
    """Return whether the node failed and was rolled back, so that its figures are those of the earlier release."""
    return bool(node["code"]) and (node["outcome"] == "rolled_back" or "rollback_gate" in node)


def why_outcome(node: NodeReport) -> str:
    """Return what went wrong on the node, why it is still to change, or what its comparison gave."""
    if node["outcome"] == "not_reached" and node["message"] and "plan" in node:
        return f"It needs a change, because {node['message']}."
    if node["message"]:
        return " ".join(map(sentence, gists(node["message"])))
    compared = comparison(node)
    return compared[0] if compared else ""


def why_path(node: NodeReport) -> str:
    """Return why the node's prefill path serves, or else what the probes of other patches found."""
    if has_prefill_path(node):
        return kernels.why(node["prefill"])
    return "; ".join(f"{patch}: {node['checks'][patch]['reason']}" for patch in probe_verdicts(node))


def out_of_service(node: NodeReport) -> bool:
    """Return whether the node is down or drained without the operator wanting that, as far as the run could tell."""
    is_down = any(finding["kind"] == "not_serving" for finding in node.get("findings", ()))
    return (is_down or node["out_of_service"]) and node["outcome"] != "in_progress"


def outcome(report: Report, node: NodeReport) -> str:
    """Return the node's outcome in words for people. These are finer than the JSON's outcomes, which programs use."""
    word = node["outcome"]
    is_left_alone = word == "unchanged" or (word == "not_reached" and not node["message"])
    if node.get("maintenance") and is_left_alone:
        return "in maintenance"
    if report["audit"]:
        return _AUDIT_OUTCOMES.get(word, word)
    if word == "not_reached" and report["check_mode"]:
        return "would change"
    if word == "not_reached" and report.get("in_progress"):
        return "waiting"
    if node["code"] == ErrorCode.INTERRUPTED:
        return "interrupted"
    return words(word)


def headline(report: Report) -> str:
    """Return the run's one-line summary: how it ended or how far it is, and how many nodes are out of service."""
    job = _JOBS.get(report.get("job", ""), "rollout")
    outcomes = Counter(outcome(report, node) for node in report["nodes"].values())
    if report["audit"]:
        result = _attention(report) or f"{count(len(report['nodes']))} in order"
        return f"Audit: {result}{_and_absent(report)}"
    if report.get("in_progress") and report["halted"]:
        return f"The {job} is halting: {_absent(report)}"
    if report.get("in_progress"):
        planned = [report["nodes"][name] for wave in report["waves"] for name in wave]
        done = [node for node in planned if node["outcome"] in _DONE]
        return f"The {job} is in progress: {len(done):,} of {count(len(planned))} done{_and_absent(report)}"
    if report.get("interrupted") or outcomes["interrupted"]:
        return f"The {job} was interrupted: {_absent(report)}"
    if report["check_mode"] and report["halted"]:
        return f"Plan: the {job} would halt{_and_absent(report)}"
    if report["check_mode"]:
        return f"Plan: {_attention(report) or _count_of_first(outcomes, ['would change'])}{_and_absent(report)}"
    if report["halted"]:
        return f"The {job} halted: {_absent(report)}"
    if report["attention"]:  # also for a smoke test or patch.yml, whose reports name no job of their own
        return f"The run ended: {_attention(report)}{_and_absent(report)}"
    return _count_of_first(outcomes, [*map(words, _DONE), "not reached"]) + _and_absent(report)


def _count_of_first(outcomes: Counter[str], candidates: Iterable[str]) -> str:
    """Return text such as "3 of 8 nodes upgraded", for the first of `candidates` that is some node's outcome."""
    fleet = count(outcomes.total())
    for word in candidates:
        if outcomes[word]:
            return f"{outcomes[word]:,} of {fleet} {word}"
    return f"{fleet} unchanged"


def _attention(report: Report) -> str:
    """Return text such as "2 of 8 nodes need attention", or "" if no node does."""
    number = len(report["attention"])
    verb = "needs" if number == 1 else "need"
    return f"{number:,} of {count(len(report['nodes']))} {verb} attention" if number else ""


def _absent(report: Report) -> str:
    """Return the clause that counts the nodes that are out of service or unreachable, even if there are none."""
    clauses = _absences(report, of_the_fleet=True)
    return ", and ".join(clauses) or "no node is out of service"


def _and_absent(report: Report) -> str:
    """Return a headline's suffix, such as ", and 2 are out of service", or "" if no node is out or unreachable."""
    clauses = _absences(report, of_the_fleet=False)
    return "".join(f", {clause}" for clause in clauses[:-1]) + f", and {clauses[-1]}" if clauses else ""


def _absences(report: Report, of_the_fleet: bool) -> list[str]:
    """Return a clause that counts the nodes out of service, and one for the unreachable, omitting a count of zero.

    With `of_the_fleet`, the first clause also gives the fleet's size, as in "2 of 8 nodes".
    """
    nodes = report["nodes"].values()
    out = [node for node in nodes if out_of_service(node)]
    unreachable = [node for node in nodes if node["outcome"] == "unreachable" and not out_of_service(node)]
    numbers = {
        "is out of service" if len(out) == 1 else "are out of service": len(out),
        "can't be reached": len(unreachable),
    }
    clauses: list[str] = []
    for predicate, number in numbers.items():
        whole = f" of {count(len(nodes))}" if of_the_fleet and not clauses else ""
        if number:
            clauses.append(f"{number:,}{whole} {predicate}")
    return clauses
