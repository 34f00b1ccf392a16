"""One kernel's trial: is it right, and how long does it take on each class of shape?"""

from __future__ import annotations

import time
from collections.abc import Callable

import torch

from . import settings
from .batch import Batch, Geometry, OverBudget
from .card import synchronize
from .catalog import SAFE, Kernel, describe
from .choice import Verdict
from .synthetic import Shape, make_batch, reference, worst_error

# Ragged, with lengths on no block or tile boundary, a sequence without context and one of a single token.
ACCURACY_SHAPE = ((21, 19), (5, 0), (1, 67))
SHARPNESS = 4.0
# Of worst_error. Triton multiplies float32 as TF32.
TOLERANCE = {torch.float16: 0.01, torch.bfloat16: 0.05, torch.float32: 0.03}
# Each class is timed on growing shapes, up to the last or until a launch takes SLOW_MS. The time is then scaled to the
# last shape, so that all kernels can be compared and a slow one can't use up the probe's budget.
LADDERS: dict[str, tuple[Shape, ...]] = {
    "long": ([(16, 16)], [(130, 400)], [(256, 1200)], [(512, 3000)], [(2048, 16384)]),
    "cold": ([(16, 0)], [(250, 0)], [(640, 0)], [(1536, 0)], [(4096, 0)]),
    "short": ([(16, 16)], [(16, 2000)], [(16, 10000)], [(16, 32768)]),
    "many": ([(8, 8)] * 2, [(40, 300), (30, 500)] * 2, [(64, 600), (50, 400)] * 4, [(128, 2048), (100, 1500)] * 8),
}
SLOW_MS = 10.0
REPEATS = 5


class _Wrong(Exception):
    pass


def judge(kernel: Kernel, geometry: Geometry, device: torch.device, announce: Callable[[str], None]) -> Verdict:
    """`announce` is told `compile` before a launch that may have to, and `run` before those that won't."""
    trial = _Trial(kernel, geometry, device, announce)
    try:
        error = trial.accuracy()
        launches = trial.measure()
    except _Wrong as wrong:
        return Verdict("wrong", str(wrong))
    except Exception as raised:
        # A device fault spoils the whole process. This raises it again, so that it isn't blamed on the next kernel.
        synchronize(device)
        return Verdict("error", describe(raised))
    timings = {
        name: round(times[-1] * _pairs(LADDERS[name][-1]) / _pairs(LADDERS[name][len(times) - 1]), 4)
        for name, times in launches.items()
        if times
    }
    return Verdict("ok", f"error {error:.2g} against float64", timings, launches)


def _pairs(shape: Shape) -> float:
    return sum(query * (context + query / 2) for query, context in shape)


class _Trial:
    def __init__(self, kernel: Kernel, geometry: Geometry, device: torch.device, announce: Callable[[str], None]):
        self.kernel, self.geometry, self.device, self.announce = kernel, geometry, device, announce

    def accuracy(self) -> float:
        batch = make_batch(self.geometry, ACCURACY_SHAPE, self.device, SHARPNESS)
        return self._compare(self._first_launch(batch), reference(batch), "float64")

    def measure(self) -> dict[str, list[float]]:
        launches = {}
        for shape_class, ladder in LADDERS.items():
            times = launches[shape_class] = self._climb(ladder)
            if len(times) == 1 and times[0] > SLOW_MS and self.kernel is not SAFE:
                break  # slow on a few dozen tokens: it will win no class
        return launches

    def _climb(self, ladder: tuple[Shape, ...]) -> list[float]:
        times = []
        for shape in ladder:
            batch = make_batch(self.geometry, shape, self.device)
            try:
                output = self._first_launch(batch)
            except OverBudget:
                break
            if self.kernel is not SAFE:  # large shapes take other branches, and float64 would be slow on them
                self._compare(output, SAFE.run(batch), f"the safe kernel on {len(shape)} x {shape[0]} tokens")
            times.append(round(self._time(batch), 4))
            if times[-1] > SLOW_MS:
                break
        return times

    def _first_launch(self, batch: Batch) -> torch.Tensor:
        self.announce("compile")
        output = self.kernel.run(batch)
        self.announce("run")  # a launch returns once the kernel is compiled and queued
        synchronize(self.device)
        return output

    def _compare(self, output: torch.Tensor, expected: torch.Tensor, source: str) -> float:
        error = worst_error(output, expected)
        if error > TOLERANCE[self.geometry.dtype]:
            raise _Wrong(f"error {error:.2g} against {source}")
        return error

    def _time(self, batch: Batch) -> float:
        """The best of a few launches, in milliseconds."""
        times: list[float] = []
        while len(times) < REPEATS and sum(times) < 3 * SLOW_MS:
            began = time.perf_counter()
            self.kernel.run(batch)
            synchronize(self.device)
            times.append((time.perf_counter() - began) * 1e3)
        if self.kernel.family == "fused" and self.device.type == "cuda":
            self._check_scratch(batch)
        return min(times)

    def _check_scratch(self, batch: Batch) -> None:
        """Where it has no fused kernel for the inputs, PyTorch silently builds the whole score matrix."""
        torch.cuda.reset_peak_memory_stats()
        _output = self.kernel.run(batch)
        scratch = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 2**20
        if scratch > settings.SCRATCH_MIB:
            raise MemoryError(f"took {scratch:.0f} MiB, and bi100_prefill_scratch_mib is {settings.SCRATCH_MIB}")
