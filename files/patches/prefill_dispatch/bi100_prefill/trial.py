"""One kernel's trial: is it right, and how long does it take on each class of shape?"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from . import settings
from .batch import Batch, Geometry, OverBudget, Step
from .card import synchronize
from .catalog import Kernel, describe
from .choice import Verdict
from .shapes import Ladders, Shape, pairs
from .synthetic import make_batch, make_step, reference, worst_error

# Ragged, with lengths on no block or tile boundary, a sequence without context and one of a single token.
ACCURACY_SHAPE = ((21, 19), (5, 0), (1, 67))
SHARPNESS = 4.0
# Of worst_error. Triton multiplies float32 as TF32.
TOLERANCE = {torch.float16: 0.01, torch.bfloat16: 0.05, torch.float32: 0.03}
# Each class is timed on growing shapes, up to the last or until a launch takes this long. The time is then scaled to
# the last shape, so that all kernels can be compared and a slow one can't use up the probe's budget.
SLOW_MS = {"cuda": 300.0, "cpu": 10.0}
REPEATS = 5
SAMPLED_TOKENS = 32


class Wrong(Exception):
    pass


def judge(trial: Trial, ladders: Ladders) -> Verdict:
    launches = {}
    try:
        error = trial.accuracy(ladders)
        for name, ladder in ladders.items():
            times = launches[name] = trial.climb(ladder)
            if len(times) == 1 and times[0] > trial.slow_ms and not trial.kernel.is_last_resort:
                break  # slow on a few dozen tokens: it will win no class
    except Wrong as wrong:
        return Verdict("wrong", str(wrong))
    except Exception as raised:
        # A device fault spoils the whole process. This raises it again, so that it isn't blamed on the next kernel.
        synchronize(trial.device)
        return Verdict("error", describe(raised))
    largest = largest_pairs(ladders)
    timings = {
        name: round(times[-1] * largest[name] / pairs(ladders[name][len(times) - 1]), 4)
        for name, times in launches.items()
        if times
    }
    return Verdict("ok", f"error {error:.2g} against float64", timings, launches, largest)


def largest_pairs(ladders: Ladders) -> dict[str, float]:
    return {name: pairs(ladder[-1]) for name, ladder in ladders.items()}


@dataclass(frozen=True)
class Trial:
    """`announce` is told `compile` before work that may have to, and `run` before launches that won't."""

    kernel: Kernel
    geometry: Geometry
    device: torch.device
    announce: Callable[[str], None]

    @property
    def slow_ms(self) -> float:
        return SLOW_MS[self.device.type]

    def accuracy(self, ladders: Ladders) -> float:
        shape: Shape = ACCURACY_SHAPE
        if self.kernel.decodes:
            # A site's function leaves a short batch to the vendor's kernel.
            shape = [*shape, *ladders["decode"][0]] if self.kernel.is_sites else [*shape, (1, 200)]
        make, errors = make_step if self.kernel.decodes else make_batch, []
        for alibi in (False, True) if "ALiBi" in self.kernel.extras else (False,):
            batch = make(self.geometry._replace(alibi=alibi), shape, self.device, SHARPNESS)
            errors.append(self._within(worst_error(self._first_launch(batch), reference(batch)), "float64"))
        return max(errors)

    def climb(self, ladder: list[Shape]) -> list[float]:
        times = []
        for shape in ladder:
            try:
                batch = self.make(shape)
                self.check(batch)
                times.append(round(min(self.times(batch, REPEATS, 2 * self.slow_ms)), 4))
            except (OverBudget, torch.cuda.OutOfMemoryError):
                break
            if self.kernel.family == "fused" and not self.kernel.is_sites and self.device.type == "cuda":
                self._check_scratch(batch)
            if times[-1] > self.slow_ms:
                break
        return times

    def make(self, shape: Shape) -> Batch | Step:
        """With whole tensors, where the accuracy batch has slices: a site's fast kernel may take nothing else."""
        if self.kernel.decodes:
            step = make_step(self.geometry, shape, self.device)
            return step._replace(query=step.query.contiguous())
        batch = make_batch(self.geometry, shape, self.device)
        return batch._replace(
            query=batch.query.contiguous(), key=batch.key.contiguous(), value=batch.value.contiguous()
        )

    def check(self, batch: Batch | Step) -> float:
        """Large shapes take other branches. float64 would be slow on them, and so would all of their tokens."""
        output = self._first_launch(batch)
        rows = sorted({(len(output) - 1) * index // (SAMPLED_TOKENS - 1) for index in range(SAMPLED_TOKENS)})
        error = worst_error(output[rows], reference(batch, rows, self.device, torch.float32))
        source = f"float32 on {len(output)} new tokens, in sequences of up to {int(batch.seq_lens.max())}"
        return self._within(error if output.isfinite().all() else torch.inf, source)

    def times(self, batch: Batch | Step, most: int, within_ms: float) -> list[float]:
        """Of a few launches, in milliseconds, with the host's share."""
        times: list[float] = []
        while len(times) < most and sum(times) < within_ms:
            if sum(times) > 1000:
                self.announce("run")
            began = time.perf_counter()
            self.kernel.run(batch)
            synchronize(self.device)
            times.append((time.perf_counter() - began) * 1e3)
        return times

    def scratch_mib(self, batch: Batch | Step) -> float:
        torch.cuda.reset_peak_memory_stats()
        _output = self.kernel.run(batch)
        return (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 2**20

    def _first_launch(self, batch: Batch | Step) -> torch.Tensor:
        self.announce("compile")
        output = self.kernel.run(batch)
        self.announce("run")  # a launch returns once the kernel is compiled and queued
        synchronize(self.device)
        return output

    def _within(self, error: float, source: str) -> float:
        if error > TOLERANCE[self.geometry.dtype]:
            raise Wrong(f"error {error:.2g} against {source}")
        return error

    def _check_scratch(self, batch: Batch | Step) -> None:
        """Where it has no fused kernel for the inputs, PyTorch silently builds the whole score matrix."""
        if (scratch := self.scratch_mib(batch)) > settings.SCRATCH_MIB:
            raise MemoryError(f"took {scratch:.0f} MiB, and bi100_prefill_scratch_mib is {settings.SCRATCH_MIB}")
