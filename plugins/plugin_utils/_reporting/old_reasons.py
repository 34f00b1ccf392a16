"""Derive the `cause` and `details` of a kernel choice from its `reason`, the sentence that older releases recorded.

Such choices are found in stored reports. The workers of a server that was rolled back to an earlier release's files
still record them too.
"""

from __future__ import annotations

import functools
import re

from .._rollout.state import Json

# The cause is that of the first pattern which matches a clause about Triton.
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
    """Return the cause that `reason` describes, or "" if none is recognized. `path` is "triton" or "fallback"."""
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
    """Parse the reason for choosing `kernel` into remarks, the kernels that serve other shapes, and failed kernels."""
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
    """Split a reason at each semicolon that starts a new clause. A quoted error may contain other semicolons."""
    return re.split(r"; (?=[\w.]+: |\S+ (?:serves|is [\d.e+]+ times) |rank \d+: )(?!while )", reason)
