"""Measure every allowed kernel and the site's own at this server's shapes, and speak docs/engine-protocol.md."""

from __future__ import annotations

import math
import statistics
import sys
import time
from dataclasses import asdict
from typing import Any

import torch

from . import settings
from .batch import Lengths, OverBudget
from .card import synchronize
from .catalog import Kernel, describe
from .choice import Verdict
from .probe import Probe, emit, read_request
from .shapes import Shape, benchmark_shapes, pairs
from .trial import Trial, Wrong

MOST_RUNS = 21
LONGEST_CALL = 15  # seconds; half the default of bi100_run_timeout, after which a kernel counts as hung
LAUNCHES = 3  # that a shape takes at least: to check it, to time it, and for its memory


class Benchmark:
    """Of the prefill kernels, or of those for decode."""

    def __init__(self, request: dict[str, Any], work: str) -> None:
        self.work = work
        # Here the budget shortens each kernel's turn, and costs none its verdict.
        self.probe = Probe(request | {"budget": math.inf}, decode=work == "decode")

    def run(self, kernel: Kernel, seconds: float) -> None:
        probe, subject = self.probe, self.probe.subject(kernel) | {"work": self.work}
        deadline = time.monotonic() + seconds
        verdict = probe.examine(kernel, work=self.work)
        if verdict.verdict == "ok" and kernel in probe.barred:
            verdict = Verdict("not_tried", probe.barred[kernel].reason)
        elif verdict.verdict == "ok" and (objection := probe.objection(kernel)):
            verdict = Verdict("not_tried", objection)
        elif verdict.verdict == "ok":
            emit("begin", **subject)
            try:
                self._measure(probe.trial(kernel), verdict, deadline)
            except Wrong as wrong:
                verdict = Verdict("wrong", str(wrong))
            except Exception as error:
                synchronize(probe.device)  # raises a device fault again, which spoils the process
                verdict = Verdict("error", describe(error))
        probe.verdicts[kernel] = verdict
        emit("verdict", **subject, **asdict(verdict))

    def _measure(self, trial: Trial, verdict: Verdict, deadline: float) -> None:
        kernel = trial.kernel
        rates = {name: ms / verdict.pairs[name] for name, ms in verdict.timings.items() if name in verdict.pairs}
        for label, shape in benchmark_shapes(self.probe.limits, kernel.decodes).items():
            figures: dict[str, Any] = {"ms": None, "runs": 0, "error": None, "scratch_mib": None, "note": ""}
            shape_class = "decode" if kernel.decodes else Lengths.packed(*zip(*shape, strict=True)).shape_class
            seconds = rates.get(shape_class, max(rates.values(), default=0)) * pairs(shape) / 1000
            if seconds > LONGEST_CALL or (seconds > 0.1 and time.monotonic() + LAUNCHES * seconds > deadline):
                figures["note"] = f"too slow to measure: a call would take about {seconds:.2g} s"
            else:
                try:
                    figures |= _figures(trial, shape)
                except (OverBudget, torch.cuda.OutOfMemoryError) as error:
                    figures["note"] = describe(error)
            who = {"work": self.work, "kernel": kernel.name, "family": kernel.family, "site": kernel.is_sites}
            what = {"shape": label, "sequences": len(shape), "new": shape[0][0], "cached": shape[0][1]}
            emit("measurement", **who, **what, **figures)


def _figures(trial: Trial, shape: Shape) -> dict[str, Any]:
    batch = trial.make(shape)
    error = trial.check(batch)
    times = trial.times(batch, MOST_RUNS, 3 * trial.slow_ms)
    trial.announce("run")
    scratch = round(trial.scratch_mib(batch), 1) if trial.device.type == "cuda" else None
    return {"ms": round(statistics.median(times), 4), "runs": len(times), "error": error, "scratch_mib": scratch}


@torch.inference_mode()
def main() -> None:
    request = read_request()
    if not request["model"]:
        sys.exit("The benchmark takes its shapes from a vLLM server, and the request names no model.")
    deadline = time.monotonic() + request["budget"]
    benchmarks = [Benchmark(request, work) for work in ("prefill", "decode")]
    probe = benchmarks[0].probe
    facts = {"card": probe.card.name, "driver": probe.card.driver, "torch": torch.__version__}
    emit("setup", **facts, geometry=str(probe.geometry), scratch_mib=settings.SCRATCH_MIB)

    # A hang must not cost the figures of the kernels that can't hang, so those all go first.
    turns = [(each, kernel) for each in benchmarks for kernel in each.probe.kernels]
    turns.sort(key=lambda turn: (turn[1].family == "triton", turn[1].family == "fused"))
    for index, (benchmark, kernel) in enumerate(turns):
        waiting = sum(each.probe.may_launch(other) for each, other in turns[index:] if other.decodes == kernel.decodes)
        benchmark.run(kernel, (deadline - time.monotonic()) / max(1, waiting))

    choices = {each.work: each.probe.choice() for each in benchmarks}
    emit(
        "done",
        passed=not any(each.probe.failure() for each in benchmarks),
        path=choices["prefill"].path,
        reason="; ".join(f"{each.work}: {each.probe.failure() or choices[each.work].reason}" for each in benchmarks),
        kernels={work: choice.kernel.name for work, choice in choices.items()},
    )


if __name__ == "__main__":
    main()
