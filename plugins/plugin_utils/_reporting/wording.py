"""What the terminal's tables and the page say in the same words."""

from __future__ import annotations

import re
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

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def count(number: int, noun: str = "node") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    if seconds < 59.95:
        return f"{seconds:.3g} s"
    minutes, rest = divmod(round(seconds), 60)
    larger, smaller = (f"{minutes // 60} h", minutes % 60) if minutes >= 60 else (f"{minutes} min", rest)
    return f"{larger} {smaller} {'min' if minutes >= 60 else 's'}" if smaller else larger


def gists(message: str) -> list[str]:
    """The line of a failure and that of its rollback, each with the last line of any log that follows."""
    parts = (part.strip().splitlines() for part in message.split(BETWEEN_FAILURES) if part.strip())
    return [f"{first} ... {rest[-1]}" if rest and first.endswith(":") else first for first, *rest in parts]


def gist(message: str) -> str:
    return " ".join(gists(message))


def notes(nodes: Mapping[str, NodeReport]) -> list[str]:
    return sorted({note for n in nodes.values() for note in (*n.get("notes", ()), *n.get("plan", {}).get("notes", ()))})


def installs(node: NodeReport) -> str:
    found = node.get("installs", {}).items()
    return ", ".join(f"{name} {' -> '.join(dict.fromkeys((each['was'], each['version'])))}" for name, each in found)


def observed(node: NodeReport) -> bool:
    """Whether the run looked for the node's prefill path."""
    return "smoke" in node or "findings" in node


def has_prefill_path(node: NodeReport) -> bool:
    """Return whether there is a path to tell of. Only a server with prefill_dispatch has one."""
    state = node["patches"].get("prefill_dispatch", {}).get("state")
    return observed(node) and (bool(node["prefill"]["ranks"]) or state not in (None, "not_applicable"))


def first_token(node: NodeReport) -> tuple[float | None, float | None]:
    """Seconds in the last good record, and in this run."""
    return node.get("before", {}).get("first_token_s"), node.get("smoke", {}).get("first_token_s")


def checks(node: NodeReport) -> dict[str, str]:
    """The verdict of each check. A kernel probe's is left out where requests, or a failure, say more."""
    seen = {"prefill_dispatch": node["prefill"]["ranks"], "long_decode": decode(node)}
    return {
        patch: check["path"] if check["passed"] else "failed"
        for patch, check in node.get("checks", {}).items()
        if patch not in seen or not (seen[patch] or node["message"])
    }


def decode(node: NodeReport) -> Json | None:
    """The decode path, where the ranks recorded one."""
    return node["decode"] if node.get("decode", {}).get("ranks") else None


def gate(node: NodeReport) -> list[tuple[str, str, str]]:
    """Each check's name, outcome and reason: those of the wanted release, then those of its rollback."""
    sides = (("", node.get("gate", ())), ("rollback: ", node.get("rollback_gate", ())))
    return [(side + each["name"], each["outcome"], each["reason"]) for side, found in sides for each in found]


def timers(node: NodeReport) -> list[tuple[str, str, str]]:
    """Each attention timer's name, calls and total."""
    found = node.get("smoke", {}).get("timers", {}).items()
    return [(name, count(each["count"], "call"), duration(each["total_ms"] / 1000)) for name, each in found]


def comparison(node: NodeReport) -> list[str]:
    """Return the result of the node's comparison and the place of its page, if it has one."""
    return [node["comparison"]["summary"], f"Comparison: {node['comparison']['page']}"] if "comparison" in node else []


def reason(node: NodeReport) -> str:
    """One or two sentences: what went wrong, or else why this path serves."""
    if node["message"]:
        return " ".join(map(sentence, gists(node["message"])))
    if "comparison" in node:
        return str(node["comparison"]["summary"])
    checked = [f"{patch}: {node['checks'][patch]['reason']}" for patch in checks(node)]
    return kernels.why(node["prefill"]) if has_prefill_path(node) else "; ".join(checked)


def sentence(text: str) -> str:
    """A clause as a sentence. A first word that may be a name keeps its case."""
    first = text[:1].upper() if re.match(r"(the|an?|no|it|its|would|not)\b(?![-_.])", text) else text[:1]
    return f"{first}{text[1:]}{'.' * text[-1:].isalnum()}"


def out_of_service(node: NodeReport) -> bool:
    """Against the operator's will, as far as the run could tell."""
    down = any(each["kind"] == "not_serving" for each in node.get("findings", ()))
    return bool(down or node["out_of_service"]) and node["outcome"] != "in_progress"


def outcome(report: Mapping[str, Any], node: NodeReport) -> str:
    """The node's outcome as people read it. The JSON has fewer words, which programs rely on."""
    found = node["outcome"]
    if node.get("maintenance") and (found == "unchanged" or (found == "not_reached" and not node["message"])):
        return "in maintenance"
    if report["audit"]:
        return {"unchanged": "in order", "failed": "needs attention"}.get(found, found)
    if found == "not_reached":
        return "would change" if report["check_mode"] else "waiting" if report.get("in_progress") else "not reached"
    if node["code"] == ErrorCode.INTERRUPTED:
        return "interrupted"
    return found.replace("_", " ")


def headline(report: Mapping[str, Any]) -> str:
    """Whether the run came through, and how many nodes are out of service."""
    nodes, urgent = report["nodes"].values(), len(report["attention"])
    job, fleet = _JOBS.get(report.get("job", ""), "rollout"), count(len(nodes))
    outcomes = Counter(outcome(report, node) for node in nodes)
    out = sum(map(out_of_service, nodes))
    absent = f"{out:,} of {fleet} {'is' if out == 1 else 'are'} out of service"
    unknown = sum(node["outcome"] == "unreachable" and not out_of_service(node) for node in nodes)
    unseen = f"{unknown:,} of {fleet} can't be reached"
    service = absent if out else unseen if unknown else "no node is out of service"
    needy = f"{urgent:,} of {fleet} {'needs' if urgent == 1 else 'need'} attention"
    also = f", and {out:,} {'is' if out == 1 else 'are'} out of service" if out else ""
    if report["audit"]:
        return f"Audit: {needy if urgent else f'{fleet} in order'}{also}"
    if report.get("in_progress"):
        planned = [report["nodes"][name] for wave in report["waves"] for name in wave]
        done = sum(node["outcome"] in _DONE for node in planned)
        if report["halted"]:
            return f"The {job} is halting: {service}"
        return f"The {job} is in progress: {done:,} of {count(len(planned))} done{also}"
    if report.get("interrupted") or outcomes["interrupted"]:
        return f"The {job} was interrupted: {service}"
    changing = f"{outcomes['would change']:,} of {fleet} would change" if outcomes["would change"] else ""
    if report["check_mode"]:
        halting = f"the {job} would halt" if report["halted"] else ""
        return f"Plan: {halting or (needy if urgent else changing) or f'{fleet} unchanged'}{also}"
    if report["halted"]:
        return f"The {job} halted: {service}"
    if urgent:
        return f"The {job} ended: {needy}{also}"
    most = next(filter(outcomes.get, (each.replace("_", " ") for each in (*_DONE, "not_reached"))), "")
    return f"{outcomes[most]:,} of {fleet} {most}{also}" if most else f"{fleet} unchanged{also}"


def change(setting: Mapping[str, Any]) -> str:
    old, new = (
        "not set" if each is None else "set" if each is True else each for each in map(setting.get, ("old", "new"))
    )
    return f"{setting['name']}: {old} → {new}"
