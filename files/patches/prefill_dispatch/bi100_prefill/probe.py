"""The check of prefill_dispatch: judge each candidate kernel, and speak docs/engine-protocol.md."""

from __future__ import annotations

import json
import sys
import time
from dataclasses import asdict
from typing import Any

import torch

from .batch import Geometry
from .card import identify
from .catalog import SAFE, Kernel, candidates
from .choice import RISKY, Verdict, choose, is_risky, ruled_out
from .runtime import DIED, FORMAT, Runtime
from .trial import judge

# Without a server there is no model to ask, and only the safe kernel is checked.
STAND_IN_GEOMETRY = Geometry(heads=4, kv_heads=1, head_size=64, dtype=torch.float16, block_size=16)
# Other tiles don't rescue a kernel that is this many times slower than the safe one on every class of shape.
HOPELESS = 20


def emit(event: str, **fields: object) -> None:
    # The line starts afresh, whatever a library has left unfinished on standard output.
    print(f"\nBI100 {json.dumps({'event': event, **fields})}", flush=True)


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
    def __init__(self, request: dict[str, Any]) -> None:
        self.request = request
        self.geometry = geometry_of(request["model"]) if request["model"] else STAND_IN_GEOMETRY
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.card = identify(self.device)
        self.deadline = time.monotonic() + request["budget"]
        self.runtime = Runtime.from_stamp()
        self.verdicts: dict[Kernel, Verdict] = {}
        self.barred: dict[Kernel, Verdict] = {}

    def run(self) -> None:
        for kernel in candidates(self.geometry) if self.request["model"] else [SAFE]:
            self.verdicts[kernel] = self._examine(kernel)
        choice = choose(self.verdicts, self.barred)
        passed = self.verdicts[SAFE].verdict in ("ok", "not_tried")
        if not passed:
            reason = f"safe: {self.verdicts[SAFE]}"
        else:
            reason = choice.reason if self.request["model"] else "not_tried: no vLLM server, so no model to probe for"
        emit("done", passed=passed, path=choice.path, kernel=choice.kernel.name, reason=reason)

    def _examine(self, kernel: Kernel) -> Verdict:
        fingerprint = kernel.fingerprint(self.geometry, self.card)
        subject = {"fingerprint": fingerprint, "kernel": kernel.name, "family": kernel.family, "card": self.card.name}
        verdict = ruled_out(kernel, self.geometry)
        if verdict is None and self.runtime.died_in(fingerprint):
            self.barred[kernel] = DIED
        if verdict is None and fingerprint in self.request["known"]:
            verdict = Verdict.from_record(self.request["known"][fingerprint])
        if verdict is None and (objection := self._objection(kernel)):
            verdict = Verdict("not_tried", objection)
        if verdict is None:
            emit("begin", **subject)
            verdict = judge(kernel, self.geometry, self.device, emit)
        emit("verdict", **subject, **asdict(verdict))
        return verdict

    def _objection(self, kernel: Kernel) -> str | None:
        """Why a kernel that could be launched shouldn't be."""
        hung = [*self.request["hung"], *(old for old in self.request["known"].values() if old["verdict"] == "hung")]
        if any((entry.get("card"), entry.get("family")) == (self.card.name, kernel.family) for entry in hung):
            return f"a {kernel.family} kernel has hung on {self.card.name}"
        if kernel is SAFE:
            return None
        if is_risky(kernel, self.card) and not self.request["risky"]:
            return RISKY
        if time.monotonic() >= self.deadline:
            return "the probe's time budget is spent"
        safe = self.verdicts[SAFE].timings
        for earlier, found in self.verdicts.items():
            if earlier.module != kernel.module:
                continue
            if found.verdict in ("wrong", "crashed"):
                return f"with other tiles it was judged {found.verdict}"
            if found.timings and all(ms > HOPELESS * safe.get(name, ms) for name, ms in found.timings.items()):
                return f"with other tiles it is over {HOPELESS} times slower than the safe kernel"
        return None


def main() -> None:
    request = json.load(sys.stdin)
    if request.get("format") != FORMAT:
        sys.exit(f"The probe reads format {FORMAT}, and was sent format {request.get('format')}.")
    with torch.inference_mode():
        Probe(request).run()


if __name__ == "__main__":
    main()
