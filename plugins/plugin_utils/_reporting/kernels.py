"""Plain sentences for the terse reasons that the engine records with its choice of a kernel."""

from __future__ import annotations

import functools
import re

from .._rollout.state import Json

SHAPES = {
    "long": "long prompts",
    "cold": "uncached prompts",
    "short": "short follow-ups",
    "many": "batches of prompts",
    "decode": "long decodes",
}
# The first that is found in a reason is the cause. Each is what Triton did.
_CAUSES = {
    r": hung\b": "hung this card",
    r": error \(while serving": "failed while serving",
    r": wrong\b": "gave wrong results on this card",
    r": crashed\b": "crashed on this card",
    r": error\b": "failed in its probe",
    r"bi100_prefill_policy is fallback": "is switched off by bi100_prefill_policy",
    r"bi100_probe_risky_kernels": "wasn't tried, since it may hang this card",
    r": unavailable\b": "can't run here",
    r"no verdict": "hasn't been probed yet",
    r": not_tried\b": "wasn't tried",
}
_ERROR = re.compile(r"error (\S+) against ([\w ]+)")
_FASTER = re.compile(r"faster: (.+ ms) against (.+ ms) for (\S+)")
_SERVES = re.compile(r"(\S+) serves (\w+) shapes")
_VERDICT = re.compile(r"([\w.]+): (wrong|hung|crashed|error|unavailable|not_tried)(?: \((.*)\))?", re.S)
_VERBS = {
    "wrong": "gave wrong results",
    "error": "failed",
    "unavailable": "can't run here",
    "not_tried": "wasn't tried",
}


def _clauses(reason: str) -> list[str]:
    return re.split(r"; (?=[\w.]+: |\S+ (?:serves|is [\d.e+]+ times) |rank \d+: )(?!while )", reason)


@functools.cache
def _why(path: str, reason: str) -> str:
    if path == "triton":
        if "bi100_prefill_policy is" in reason:
            return "Triton gave right results on this card, and serves as bi100_prefill_policy asks."
        return f"Triton gave right results on this card{' and was the fastest' * ('faster: ' in reason)}, so it serves."
    if path != "fallback":
        return f"The path is unknown: {reason}."
    clauses = _clauses(reason)
    if any((won := _FASTER.search(each)) and "triton" in won[3] for each in clauses):
        return "Triton was slower on this card, so the fallback serves."
    of_triton = "\n".join(each for each in clauses if "triton" in each.partition(" (")[0])
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, of_triton):
            return f"Triton {cause}, so the fallback serves."
    if "names no Triton kernel" in reason:
        return "No Triton kernel is named in bi100_prefill_kernels, so the fallback serves."
    return "The fallback serves."


def why(path: Json) -> str:
    """`path` is a node's `prefill` or `decode`, or one of their ranks."""
    if path["path"] != "mixed":
        return _why(path["path"], path["reason"])
    fallen = [rank for rank in path["ranks"] if rank["path"] != "triton"]
    which = f"rank{'s' * (len(fallen) > 1)} {', '.join(str(rank['rank']) for rank in fallen)}"
    return f"The ranks differ. On {which}, {why(fallen[0]).replace('The ', 'the ', 1)}"


def accuracy(reason: str) -> str:
    """A verdict's reason, with its error explained."""
    return _ERROR.sub(
        lambda found: f"off by up to {found[1]} from {'an exact reference' if found[2] == 'float64' else found[2]}",
        reason,
    )


def _figure(clause: str) -> str:
    if found := _FASTER.fullmatch(clause):
        return f"It took {found[1]}, where {found[3]} took {found[2]}."
    if found := _SERVES.fullmatch(clause):
        return f"{found[1]} serves {SHAPES.get(found[2], found[2])}."
    if found := _VERDICT.fullmatch(clause):
        detail = f": {accuracy(found[3]).rstrip('.')}" if found[3] else ""
        return f"{found[1]} {_VERBS.get(found[2], found[2])}{detail}."
    return f"{accuracy(clause).rstrip('.')}."


@functools.cache
def figures(reason: str) -> tuple[str, ...]:
    """All that one rank's reason says, clause by clause."""
    return tuple(map(_figure, filter(None, _clauses(reason))))
