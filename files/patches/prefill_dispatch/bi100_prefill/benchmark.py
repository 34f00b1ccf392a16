"""Measure every allowed kernel, the site's too, at this server's shapes. docs/writing-patches.md has its events."""

from __future__ import annotations

import math
import statistics
import sys
import time
from dataclasses import asdict, dataclass
from typing import Any

import torch

from . import settings
from .batch import Lengths, OverBudget
from .card import synchronize
from .catalog import Kernel, describe
from .choice import RISKY_FAMILIES, Verdict
from .cost import Cost
from .probe import KernelProbe, emit, read_request
from .shapes import Shape, benchmark_shapes, pairs
from .trial import Trial, Wrong

MOST_RUNS = 21
LONGEST_CALL = 15  # seconds; half the default of bi100_run_timeout, after which a kernel counts as hung
QUICK_CALL = 0.1  # a shape whose call takes fewer seconds than this is measured even after the deadline
LAUNCHES = 4  # the fewest launches for a shape: one each for its check, its time, its memory and its cost


@dataclass
class Figures:
    """What was measured of one kernel on one shape. Where the shape was left out, the `note` says why."""

    ms: float | None = None
    runs: int = 0
    error: float | None = None
    scratch_mib: float | None = None
    gigabytes: float | None = None
    gigaflops: float | None = None
    estimate_ms: float | None = None  # its least time on a BI-V100
    note: str = ""


class Benchmark:
    """Measures the kernels of one kind of `work`, which is prefill or decode."""

    def __init__(self, request: dict[str, Any], work: str) -> None:
        self.work = work
        # The probe gets no time limit, so that every kernel has a verdict. The request's budget only limits how many
        # shapes are measured afterwards.
        self.probe = KernelProbe(request | {"budget": math.inf}, decode=work == "decode")

    def run(self, kernel: Kernel, seconds: float) -> None:
        """Report a kernel's verdict. If it is correct and may be launched, first measure it for about `seconds`."""
        probe = self.probe
        subject = probe.subject(kernel) | {"work": self.work}
        deadline = time.monotonic() + seconds
        verdict = probe.examine(kernel, work=self.work)
        if verdict.verdict == "ok":
            objection = probe.barred[kernel].reason if kernel in probe.barred else probe.objection(kernel)
            if objection:
                verdict = Verdict("not_tried", objection)
            else:
                emit("begin", **subject)
                verdict = self._measure(kernel, verdict, deadline)
        probe.verdicts[kernel] = verdict
        emit("verdict", **subject, **asdict(verdict))

    def _measure(self, kernel: Kernel, verdict: Verdict, deadline: float) -> Verdict:
        """Emit the kernel's figures for every shape, and return its verdict.

        That is the given verdict, unless the kernel fails on one of these shapes, which may be larger than the probe's.
        """
        trial = self.probe.trial(kernel)
        who = {"work": self.work, "kernel": kernel.name, "family": kernel.family, "site": kernel.is_sites}
        try:
            for label, shape in benchmark_shapes(self.probe.limits, kernel.decodes).items():
                new, cached = shape[0]
                figures = _figures(trial, shape, _expected_seconds(kernel, verdict, shape), deadline)
                emit("measurement", **who, shape=label, sequences=len(shape), new=new, cached=cached, **asdict(figures))
        except Wrong as wrong:
            return Verdict("wrong", str(wrong))
        except Exception as error:
            # After a fault of the card this raises, which ends the process: no later result could be trusted.
            synchronize(self.probe.device)
            return Verdict("error", describe(error))
        return verdict


def _expected_seconds(kernel: Kernel, verdict: Verdict, shape: Shape) -> float:
    """Estimate how long one call on this shape takes, by scaling the probe's timing of its class of shape.

    If the probe didn't time that class, the slowest class that it did time is used.
    """
    ms_per_pair = {name: ms / verdict.pairs[name] for name, ms in verdict.timings.items() if name in verdict.pairs}
    queries, contexts = zip(*shape, strict=True)
    shape_class = "decode" if kernel.decodes else Lengths.packed(queries, contexts).shape_class
    slowest = max(ms_per_pair.values(), default=0)
    return ms_per_pair.get(shape_class, slowest) * pairs(shape) / 1000


def _figures(trial: Trial, shape: Shape, seconds: float, deadline: float) -> Figures:
    """Measure one shape, and return its figures.

    `seconds` is the expected time of a call. If that is long enough to look like a hang, or to pass the deadline, the
    shape is left out with a note.
    """
    too_late = seconds > QUICK_CALL and time.monotonic() + LAUNCHES * seconds > deadline
    if seconds > LONGEST_CALL or too_late:
        return Figures(note=f"too slow to measure: a call would take about {seconds:.2g} s")
    try:
        batch = trial.make(shape)
        figures = Figures(error=trial.check(batch))
        times = trial.times(batch, MOST_RUNS, 3 * trial.slow_ms)
        figures.ms = round(statistics.median(times), 4)
        figures.runs = len(times)
        if trial.device.type == "cuda":
            trial.announce("run")
            figures.scratch_mib = round(trial.scratch_mib(batch), 1)
        if trial.kernel.family not in RISKY_FAMILIES:  # `Cost` can't count the work inside a Triton or fused kernel
            trial.announce("run")
            with Cost() as cost:
                trial.kernel.run(batch)
            synchronize(trial.device)
            figures.gigabytes = cost.bytes / 1e9
            figures.gigaflops = cost.flops / 1e9
            figures.estimate_ms = cost.least_ms
    except (OverBudget, torch.cuda.OutOfMemoryError) as error:
        return Figures(note=describe(error))
    return figures


def _take_turns(benchmarks: list[Benchmark], deadline: float) -> None:
    """Run every kernel's benchmark, each with a share of the time that is left.

    Kernels that can't hang go first, so that their figures are reported even if a later kernel hangs.
    """
    turns = [(benchmark, kernel) for benchmark in benchmarks for kernel in benchmark.probe.kernels]
    turns.sort(key=lambda turn: turn[1].risk)
    for index, (benchmark, kernel) in enumerate(turns):
        waiting = [other for owner, other in turns[index:] if owner is benchmark and owner.probe.may_launch(other)]
        benchmark.run(kernel, (deadline - time.monotonic()) / max(1, len(waiting)))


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
    _take_turns(benchmarks, deadline)

    choices = {benchmark.work: benchmark.probe.choice() for benchmark in benchmarks}
    failures = {benchmark.work: benchmark.probe.failure() for benchmark in benchmarks}
    reasons = [f"{work}: {failures[work] or choice.reason}" for work, choice in choices.items()]
    emit(
        "done",
        passed=not any(failures.values()),
        path=choices["prefill"].path,
        reason="; ".join(reasons),
        kernels={work: choice.kernel.name for work, choice in choices.items()},
    )


if __name__ == "__main__":
    main()
