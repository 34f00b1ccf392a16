"""Plain sentences for the cause and the details that the engine records with its choice of a kernel."""

from __future__ import annotations

import re
from collections import defaultdict

from .._rollout.state import Json
from . import old_reasons

SHAPES = {
    "long": "long prompts",
    "cold": "uncached prompts",
    "short": "short follow-ups",
    "many": "batches of prompts",
    "decode": "long decodes",
}
# The words that follow "Triton", by the recorded cause: first where Triton serves, then where the fallback does.
_WHY_TRITON = {
    "policy": "gave right results on this card, and serves as bi100_prefill_policy asks",
    "faster": "gave right results on this card and was the fastest, so it serves",
    "stays": "gave right results on this card, so it serves",
}
_WHY_FALLBACK = {
    "slower": "was slower on this card",
    "too_close": "wasn't enough faster to be worth a change",
    "hung": "hung this card",
    "failed_serving": "failed while serving",
    "wrong": "gave wrong results on this card",
    "crashed": "crashed on this card",
    "error": "failed in its probe",
    "unrepeatable": "gave other results for a cached prompt",
    "switched_off": "is switched off by bi100_prefill_policy",
    "no_consent": "wasn't tried, since it may hang this card",
    "unavailable": "can't run here",
    "unprobed": "hasn't been probed yet",
    "out_of_time": "wasn't tried within bi100_probe_budget",
    "hopeless": "was slower on this card",
    "not_tried": "wasn't tried",
}
_VERDICT_WORDS = {
    "wrong": "gave wrong results",
    "error": "failed",
    "unavailable": "can't run here",
    "not_tried": "wasn't tried",
}
_ERROR = re.compile(r"error (\S+) against ([\w ]+)")


def why(path: Json) -> str:
    """Say in one sentence why Triton or the fallback serves. `path` is the `prefill` or `decode` of a node's report."""
    if path["path"] == "mixed":
        without_triton = [rank for rank in path["ranks"] if rank["path"] != "triton"]
        ranks = "ranks" if len(without_triton) > 1 else "rank"
        numbers = ", ".join(str(rank["rank"]) for rank in without_triton)
        return f"The ranks differ. On {ranks} {numbers}, {why(without_triton[0]).replace('The ', 'the ', 1)}"
    if path["path"] not in ("triton", "fallback"):
        return f"The path is unknown: {path['reason']}."
    cause = path.get("cause") or old_reasons.cause(path["path"], path["reason"])
    if cause in _WHY_TRITON:
        return f"Triton {_WHY_TRITON[cause]}."
    if cause in _WHY_FALLBACK:
        return f"Triton {_WHY_FALLBACK[cause]}, so the fallback serves."
    if cause == "not_named":
        return "No Triton kernel is named in bi100_prefill_kernels, so the fallback serves."
    return "The fallback serves."


def figures(rank: Json) -> tuple[str, ...]:
    """Return the details that one rank recorded about its choice of a kernel, as sentences."""
    details = rank.get("details") or old_reasons.details(rank["reason"], rank["kernel"])
    sentences = [accuracy(remark) for remark in details["remarks"]]
    sentences += [f"{kernel} serves {SHAPES.get(shape, shape)}" for shape, kernel in details["elsewhere"].items()]
    for fault in details["faults"]:
        what = f"{fault['kernel']} {_VERDICT_WORDS.get(fault['verdict'], fault['verdict'])}"
        sentences.append(f"{what}: {accuracy(fault['reason'])}" if fault["reason"] else what)
    return tuple(f"{sentence.rstrip('.')}." for sentence in sentences)


def changes(checks: Json) -> list[str]:
    """Return a sentence for each change of kernel that a node's probe has made."""
    shapes = defaultdict(list)
    for check in checks.values():
        for change in check.get("changes", ()):
            shapes[change["old"], change["new"]].append(SHAPES.get(change["shape_class"], change["shape_class"]))
    return [
        f"The probe chose {new} in place of {old} for {', '.join(names)}. Greedy answers may differ."
        for (old, new), names in shapes.items()
    ]


def accuracy(reason: str) -> str:
    """Return a verdict's reason, with "error X against Y" reworded as "off by up to X from Y"."""
    return _ERROR.sub(_explained, reason)


def _explained(match: re.Match[str]) -> str:
    error, reference = match.groups()
    if reference == "float64":
        reference = "an exact reference"
    return f"off by up to {error} from {reference}"
