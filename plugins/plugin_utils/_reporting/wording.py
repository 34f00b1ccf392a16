"""What the terminal's tables and the page say in the same words."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from .._rollout.state import Json, NodeReport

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


def gist(message: str) -> str:
    """One line: that of a failure and that of its rollback, each with the last line of any log that follows."""
    parts = (part.strip().splitlines() for part in re.split(r"\n(?=The rollback failed)", message) if part.strip())
    return " ".join(f"{first} ... {rest[-1]}" if rest and first.endswith(":") else first for first, *rest in parts)


def notes(nodes: Mapping[str, NodeReport]) -> list[str]:
    return sorted({note for n in nodes.values() for note in (*n.get("notes", ()), *n.get("plan", {}).get("notes", ()))})


def installs(node: NodeReport) -> str:
    found = node.get("installs", {}).items()
    return ", ".join(f"{name} {' -> '.join(dict.fromkeys((each['was'], each['version'])))}" for name, each in found)


def observed(node: NodeReport) -> bool:
    """Whether the run looked for the node's prefill path."""
    return "smoke" in node or "findings" in node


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


def reason(node: NodeReport) -> str:
    if node["message"]:
        return gist(node["message"])
    checked = [node["checks"][patch]["reason"] for patch in checks(node)]
    telling = observed(node) and ("prefill_dispatch" in node["patches"] or not checked)
    return str(node["prefill"]["reason"]) if telling else "; ".join(checked)
