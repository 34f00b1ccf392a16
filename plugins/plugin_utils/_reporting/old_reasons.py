"""Bring a choice that has only a sentence up to date: give it the `cause` and `details` that engines now record.

Such choices are in stored reports, and in the evidence of a server that was rolled back to an earlier release's files.
"""

from __future__ import annotations

import functools
import re

from .._rollout.state import Json

# The first that is found in a clause about Triton is the cause.
_CAUSES = {
    r": hung\b": "hung",
    r": error \(while serving": "failed_serving",
    r": wrong\b": "wrong",
    r": crashed\b": "crashed",
    r": error\b": "error",
    r"bi100_prefill_policy is fallback": "switched_off",
    r"bi100_probe_risky_kernels": "no_consent",
    r": unavailable\b": "unavailable",
    r"no verdict": "unprobed",
    r": not_tried\b": "not_tried",
}
_FASTER = re.compile(r"faster: (.+ ms) against (.+ ms) for (\S+)")
_SERVES = re.compile(r"(\S+) serves (\w+) shapes")
_VERDICT = re.compile(r"([\w.]+): (wrong|hung|crashed|error|unavailable|not_tried)(?: \((.*)\))?", re.S)


@functools.cache
def cause(path: str, reason: str) -> str:
    """Return the cause that the reason for a path tells of, or nothing."""
    if path == "triton":
        if "bi100_prefill_policy is" in reason:
            return "policy"
        return "faster" if "faster: " in reason else "stays"
    clauses = _clauses(reason)
    losers = [match[3] for match in map(_FASTER.search, clauses) if match]
    if any("triton" in loser for loser in losers):
        return "slower"
    of_triton = "\n".join(clause for clause in clauses if "triton" in clause.partition(" (")[0])
    for pattern, named in _CAUSES.items():
        if re.search(pattern, of_triton):
            return named
    return "not_named" if "names no Triton kernel" in reason else ""


@functools.cache
def details(reason: str, kernel: str) -> Json:
    """Return the details that the reason for choosing `kernel` holds."""
    remarks = []
    elsewhere = {}
    faults = []
    for clause in _clauses(reason):
        if match := _FASTER.fullmatch(clause):
            remarks.append(f"{kernel} is faster: {match[1]} against {match[2]} for {match[3]}")
        elif match := _SERVES.fullmatch(clause):
            elsewhere[match[2]] = match[1]
        elif match := _VERDICT.fullmatch(clause):
            faults.append({"kernel": match[1], "verdict": match[2], "reason": match[3] or ""})
        elif clause:
            remarks.append(clause)
    return {"remarks": remarks, "elsewhere": elsewhere, "faults": faults}


def _clauses(reason: str) -> list[str]:
    return re.split(r"; (?=[\w.]+: |\S+ (?:serves|is [\d.e+]+ times) |rank \d+: )(?!while )", reason)
