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
    if path == "triton":
        if "bi100_prefill_policy is" in reason:
            return "policy"
        return "faster" if "faster: " in reason else "stays"
    clauses = _clauses(reason)
    if any((won := _FASTER.search(each)) and "triton" in won[3] for each in clauses):
        return "slower"
    of_triton = "\n".join(each for each in clauses if "triton" in each.partition(" (")[0])
    for pattern, found in _CAUSES.items():
        if re.search(pattern, of_triton):
            return found
    return "not_named" if "names no Triton kernel" in reason else ""


@functools.cache
def details(reason: str) -> Json:
    remarks = []
    elsewhere = {}
    faults = []
    for clause in _clauses(reason):
        if found := _FASTER.fullmatch(clause):
            remarks.append(f"It took {found[1]}, where {found[3]} took {found[2]}")
        elif found := _SERVES.fullmatch(clause):
            elsewhere[found[2]] = found[1]
        elif found := _VERDICT.fullmatch(clause):
            faults.append({"kernel": found[1], "verdict": found[2], "reason": found[3] or ""})
        elif clause:
            remarks.append(clause)
    return {"remarks": remarks, "elsewhere": elsewhere, "faults": faults}


def _clauses(reason: str) -> list[str]:
    return re.split(r"; (?=[\w.]+: |\S+ (?:serves|is [\d.e+]+ times) |rank \d+: )(?!while )", reason)
