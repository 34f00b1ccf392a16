"""The check of prefill_dispatch: judge each candidate kernel, and speak docs/engine-protocol.md."""

from __future__ import annotations

import json
import sys
import time
from dataclasses import asdict, replace
from typing import Any

import torch

from . import shapes
from .batch import Geometry
from .card import identify
from .catalog import Kernel, candidates, decode_candidates
from .choice import Choice, Verdict, choose, risk, ruled_out
from .runtime import DIED, FORMAT, Runtime
from .trial import Trial, judge, largest_pairs

# Without a server there is no model to ask, and only the safe kernel is checked.
STAND_IN_GEOMETRY = Geometry(heads=4, kv_heads=1, head_size=64, dtype=torch.float16, block_size=16)
# Other tiles don't rescue a kernel that is this many times slower than the safe one on every class of shape.
HOPELESS = 20


def emit(event: str, **fields: object) -> None:
    # The line starts afresh, whatever a library has left unfinished on standard output.
    print(f"\nBI100 {json.dumps({'event': event, **fields})}", flush=True)


def read_request() -> dict[str, Any]:
    request = json.load(sys.stdin)
    if request.get("format") != FORMAT:
        sys.exit(f"The probe reads format {FORMAT}, and was sent format {request.get('format')}.")
    return request


def geometry_of(model: dict[str, Any]) -> Geometry:
    return Geometry(
        model["heads"],
        model["kv_heads"],
        model["head_size"],
        getattr(torch, model["dtype"]),
        model["block_size"],
        model.get("kv_cache_dtype") or "auto",
        model.get("sliding_window") or 0,
    )


class Probe:
    """Of the prefill kernels, or of those for decode."""

    def __init__(self, request: dict[str, Any], decode: bool = False) -> None:
        self.request, model = request, request["model"] or {}
        self.geometry = geometry_of(model) if model else STAND_IN_GEOMETRY
        self.limits = shapes.Limits(**{name: model[name] for name in shapes.Limits._fields if model.get(name)})
        if decode:
            self.geometry = self.geometry._replace(sliding_window=0)
        self.kernels = (decode_candidates if decode else candidates)(self.geometry)[: None if model else 1]
        self.ladders = (shapes.decode_ladders if decode else shapes.prefill_ladders)(self.limits)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.card = identify(self.device)
        self.deadline = time.monotonic() + request["budget"]
        self.runtime = Runtime.from_stamp()
        self.verdicts: dict[Kernel, Verdict] = {}
        self.barred: dict[Kernel, Verdict] = {}

    @torch.inference_mode()
    def run(self) -> None:
        for kernel in self.kernels:
            verdict = self.verdicts[kernel] = self.examine(kernel)
            emit("verdict", **self.subject(kernel), **asdict(verdict))
        choice, failure = self.choice(), self.failure()
        reason = choice.reason if self.request["model"] else "not_tried: no vLLM server, so no model to probe for"
        emit("done", passed=not failure, path=choice.path, kernel=choice.kernel.name, reason=failure or reason)

    def failure(self) -> str | None:
        """Only the last resort can fail the check."""
        kernel, found = self.kernels[0], self.verdicts[self.kernels[0]]
        return None if found.verdict in ("ok", "not_tried") else f"{kernel.name}: {found}"

    def may_launch(self, kernel: Kernel) -> bool:
        return not (ruled_out(kernel, self.geometry) or self.objection(kernel))

    def choice(self) -> Choice:
        return choose(self.verdicts, self.barred)

    def subject(self, kernel: Kernel) -> dict[str, str]:
        fingerprint = kernel.fingerprint(self.geometry, self.card)
        return {"fingerprint": fingerprint, "kernel": kernel.name, "family": kernel.family, "card": self.card.name}

    def trial(self, kernel: Kernel) -> Trial:
        return Trial(kernel, self.geometry, self.device, emit)

    def examine(self, kernel: Kernel, **more: str) -> Verdict:
        if verdict := ruled_out(kernel, self.geometry):
            return verdict
        subject = self.subject(kernel)
        if self.runtime.died_in(subject["fingerprint"]):
            self.barred[kernel] = DIED
        record = self.request["known"].get(subject["fingerprint"])
        known = Verdict.from_record(record) if record else None
        if known and (kernel in self.barred or not self._is_stale(kernel, known)):
            return self._rescaled(known)
        if objection := self.objection(kernel):
            return self._rescaled(known) if known else Verdict("not_tried", objection)
        emit("begin", **subject, **more)
        return judge(self.trial(kernel), self.ladders)

    def _is_stale(self, kernel: Kernel, known: Verdict) -> bool:
        """A server can't tell its limits from its tensors, nor what a site's code reads: no fingerprint has them."""
        if kernel.is_sites:
            return known.verdict not in ("hung", "crashed")
        return bool(known.pairs) and known.pairs != largest_pairs(self.ladders)

    def _rescaled(self, known: Verdict) -> Verdict:
        """Timings that were taken under other limits, made comparable with today's."""
        largest = largest_pairs(self.ladders)
        if not known.pairs or known.pairs == largest:
            return known
        timings = {name: ms * largest[name] / known.pairs[name] for name, ms in known.timings.items()}
        return replace(known, timings=timings, launches={}, pairs=largest)

    def objection(self, kernel: Kernel) -> str | None:
        """Why a kernel that could be launched shouldn't be."""
        hung = [*self.request["hung"], *(old for old in self.request["known"].values() if old["verdict"] == "hung")]
        if any((entry.get("card"), entry.get("family")) == (self.card.name, kernel.family) for entry in hung):
            return f"a {kernel.family} kernel has hung on {self.card.name}"
        if kernel.is_last_resort:
            return None
        if kernel.decodes and not self.limits.decodes_long:
            return "no sequence of this server can pass bi100_decode_limit"
        if not self.request["risky"] and (warning := risk(kernel, self.card)):
            return warning
        if time.monotonic() >= self.deadline:
            return "the probe's time budget is spent"
        for earlier, found in self.verdicts.items():
            if earlier.module != kernel.module or earlier == kernel or kernel.is_sites:
                continue
            if found.verdict in ("wrong", "crashed"):
                return f"with other tiles it was judged {found.verdict}"
            safe = self.verdicts[self.kernels[0]].timings
            if found.timings and all(ms > HOPELESS * safe.get(name, ms) for name, ms in found.timings.items()):
                return f"with other tiles it is over {HOPELESS} times slower than the safe kernel"
        return None


def main() -> None:
    Probe(read_request()).run()


if __name__ == "__main__":
    main()
