"""One kernel's trial: is it right, is it the same cold and cached, and how long does each class of shape take?"""

from __future__ import annotations

import math
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import torch

from . import prompts, settings
from .batch import Batch, DecodeStep, Geometry, OverBudget
from .card import synchronize
from .catalog import Kernel, describe
from .prompts import Prompt
from .shapes import Ladders, Shape, pairs
from .synthetic import make_batch, make_step, reference, worst_error
from .verdict import Verdict

# Ragged, with lengths on no block or tile boundary, a sequence without context and one of a single token.
ACCURACY_SHAPE = ((21, 19), (5, 0), (1, 67))
# `half` leaves a sequence's first tokens to float32, so its 16-bit products need a longer one.
HALF_NEW = 37
HALF_CACHED = 131
SHARPNESS = 4.0
# Of worst_error. Triton multiplies float32 as TF32.
TOLERANCE = {torch.float16: 0.01, torch.bfloat16: 0.05, torch.float32: 0.03}
# Each class is timed on growing shapes, up to the last or until a launch takes this long. The time is then scaled to
# the last shape, so that all kernels can be compared and a slow one can't use up the probe's budget.
SLOW_MS = {"cuda": 300.0, "cpu": 10.0}
REPEATS = 2
SAMPLED_TOKENS = 32
# The most new and cached tokens of the prompt with a sink and a needle, on a card.
FAR_BACK = (2048, 65536)


class Wrong(Exception):
    """A kernel ran, and its output is too far from the reference."""


def judge(trial: Trial, ladders: Ladders) -> Verdict:
    """Check and time a kernel, and return its verdict."""
    try:
        error = trial.accuracy(ladders)
        launches = trial.climb_all(ladders)
        timings = _scaled_to_largest(launches, ladders)
        tail = trial.real_numbers(ladders, timings)
    except Wrong as wrong:
        return Verdict("wrong", str(wrong))
    except Exception as raised:
        # A device fault spoils the whole process. This raises it again, so that it isn't blamed on the next kernel.
        synchronize(trial.device)
        return Verdict("error", describe(raised))
    reason = f"error {error:.2g} against float64"
    if not tail and not trial.kernel.decodes:
        reason += "; a cached prompt changes its output"
    return Verdict("ok", reason, timings, launches, largest_pairs(ladders), tail=tail, outputs=trial.outputs)


def largest_pairs(ladders: Ladders) -> dict[str, float]:
    """Return for each class the work of its largest shape, in pairs of query and key."""
    return {name: pairs(ladder[-1]) for name, ladder in ladders.items()}


def _scaled_to_largest(launches: Mapping[str, list[float]], ladders: Ladders) -> dict[str, float]:
    """Return for each class the time of the last shape that was reached, scaled to the work of its largest shape."""
    timings = {}
    for name, times in launches.items():
        if times:
            reached = ladders[name][len(times) - 1]
            largest = ladders[name][-1]
            timings[name] = round(times[-1] * pairs(largest) / pairs(reached), 4)
    return timings


def _checksum(output: torch.Tensor) -> str:
    return f"{zlib.crc32(output.float().cpu().numpy().tobytes()):08x}"


@dataclass(frozen=True)
class Trial:
    """Launches one kernel on made-up inputs, to check and to time it.

    `announce` is told `compile` before work that may have to compile, and `run` before launches that won't.
    """

    kernel: Kernel
    geometry: Geometry
    device: torch.device
    announce: Callable[[str], None]
    outputs: dict[str, str] = field(default_factory=dict)  # of a site's kernel: checksums, by input

    @property
    def slow_ms(self) -> float:
        return SLOW_MS[self.device.type]

    def accuracy(self, ladders: Ladders) -> float:
        """Check a small ragged batch against float64, and return the error."""
        shape = list(ACCURACY_SHAPE)
        if self.kernel.decodes and self.kernel.is_sites:
            shape += ladders["decode"][0]  # it would leave a short batch to the vendor's kernel
        if self.kernel.family == "half":
            shape.append((HALF_NEW, HALF_CACHED))
        make = make_step if self.kernel.decodes else make_batch
        with_alibi = (False, True) if "ALiBi" in self.kernel.extras else (False,)
        errors = []
        for alibi in with_alibi:
            batch = make(self.geometry._replace(alibi=alibi), shape, self.device, SHARPNESS)
            error = worst_error(self.first_launch(batch, bare=True), reference(batch))
            errors.append(self._within(error, "float64"))
        return max(errors)

    def real_numbers(self, ladders: Ladders, timings: Mapping[str, float]) -> str:
        """Check large scores, a sink, a needle and outliers. Return the verdict's `tail`."""
        check = self._decode_real_numbers if self.kernel.decodes else self._prefill_real_numbers
        main_class = "decode" if self.kernel.decodes else "long"
        if far_back := self._far_back(ladders[main_class][-1], timings.get(main_class)):
            with suppress(OverBudget, torch.cuda.OutOfMemoryError):
                return check(ladders, far_back)
        return check(ladders, None)

    def climb_all(self, ladders: Ladders) -> dict[str, list[float]]:
        """Climb the ladder of each class, and return the times by class. Stop once the kernel is plainly too slow."""
        launches = {}
        for name, ladder in ladders.items():
            times = self.climb(ladder)
            launches[name] = times
            slow_on_the_smallest = len(times) == 1 and times[0] > self.slow_ms
            if slow_on_the_smallest and not self.kernel.is_last_resort:
                break  # it will win no class
        return launches

    def climb(self, ladder: list[Shape]) -> list[float]:
        """Check and time each shape until one is slow or declined. Return the times."""
        times = []
        for shape in ladder:
            try:
                batch = self.make(shape)
                times.append(round(self._check_and_time(batch), 4))
            except (OverBudget, torch.cuda.OutOfMemoryError):
                break
            if self.kernel.module == "fused" and self.device.type == "cuda":
                self._check_scratch(batch)
            if times[-1] > self.slow_ms:
                break
        return times

    def make(self, shape: Shape) -> Batch | DecodeStep:
        """Return a batch of whole tensors, not slices: a site's fast kernel may take nothing else."""
        if self.kernel.decodes:
            step = make_step(self.geometry, shape, self.device)
            return step._replace(query=step.query.contiguous())
        batch = make_batch(self.geometry, shape, self.device)
        return batch._replace(
            query=batch.query.contiguous(), key=batch.key.contiguous(), value=batch.value.contiguous()
        )

    def check(self, batch: Batch | DecodeStep) -> float:
        """Launch the kernel, and return its error. Large shapes take other branches than the accuracy batch."""
        return self._check_sample(batch, self.first_launch(batch))

    def times(self, batch: Batch | DecodeStep, most: int, within_ms: float) -> list[float]:
        """Return the times of a few launches."""
        times: list[float] = []
        while len(times) < most and sum(times) < within_ms:
            times.append(self.time(batch))
        return times

    def time(self, batch: Batch | DecodeStep) -> float:
        """Return the milliseconds of one launch, with the host's share."""
        began = time.perf_counter()
        self.kernel.run(batch)
        synchronize(self.device)
        elapsed = (time.perf_counter() - began) * 1e3
        if elapsed > self.slow_ms / 10:
            self.announce("run")  # or a series of long launches would look like a hang
        return elapsed

    def scratch_mib(self, batch: Batch | DecodeStep) -> float:
        """Launch the kernel, and return the memory that it needed beside its output."""
        torch.cuda.reset_peak_memory_stats()
        _output = self.kernel.run(batch)
        return (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 2**20

    def first_launch(self, batch: Batch | DecodeStep, bare: bool = False) -> torch.Tensor:
        """Launch the kernel. With `bare`, it computes even the rows that it would leave to float32."""
        self.announce("compile")
        output = self.kernel.attend(batch) if bare else self.kernel.run(batch)
        self.announce("run")  # a launch returns once the kernel is compiled and queued
        synchronize(self.device)
        return output

    def _check_and_time(self, batch: Batch | DecodeStep) -> float:
        """Check the kernel's output for a batch, and return its best time in milliseconds."""
        began = time.perf_counter()
        output = self.first_launch(batch)
        first_ms = (time.perf_counter() - began) * 1e3
        self._check_sample(batch, output)
        if self.device.type == "cpu" and first_ms > 20 * self.slow_ms:
            return first_ms  # nothing is compiled there, so another launch would tell no more
        return min(self.times(batch, REPEATS, 2 * self.slow_ms))

    def _far_back(self, largest: Shape, largest_ms: float | None) -> tuple[int, int] | None:
        """Return the new and cached tokens of a long prompt, unless the device or the kernel is too slow for one."""
        if self.device.type != "cuda" or largest_ms is None:
            return None
        new, cached = (min(tokens, most) for tokens, most in zip(largest[0], FAR_BACK, strict=True))
        expected_ms = largest_ms * pairs([(new, cached)]) / pairs(largest)
        if expected_ms > 10 * self.slow_ms or cached < FAR_BACK[0]:
            return None
        block = self.geometry.block_size
        return max(2, new // block) * block, cached

    def _prefill_real_numbers(self, _ladders: Ladders, far_back: tuple[int, int] | None) -> str:
        """Check two hard prompts. Return a checksum of their tails if both are the same cold and cached, or else ""."""
        if self.kernel.family == "half":
            self._bare_real_numbers()
        block = self.geometry.block_size
        new, cached = far_back or (2 * block, block)
        # Each ends one token short of a block boundary, so that its tail is as long as can be.
        length = (new + cached) // block * block - 1
        chunked = prompts.with_peaks(self.geometry, new - 1, length, self.device)
        whole = prompts.with_large_scores(self.geometry, 2 * block - 1, 2 * block - 1, self.device)
        tails = [self._cold_and_cached(prompt) for prompt in (chunked, whole)]
        return "".join(tails) if all(tails) else ""

    def _bare_real_numbers(self) -> None:
        """Check the 16-bit products themselves, which `half` doesn't use for a call this small."""
        for make in (prompts.with_peaks, prompts.with_large_scores):
            prompt = make(self.geometry, HALF_NEW, HALF_NEW + HALF_CACHED, self.device)
            batch = prompt.prefill(HALF_NEW)
            self._check_sample(batch, self.first_launch(batch, bare=True), prompt)

    def _decode_real_numbers(self, ladders: Ladders, far_back: tuple[int, int] | None) -> str:
        """Check a decode step on each of two hard prompts."""
        length = 4 * self.geometry.block_size - 1
        if far_back or self.kernel.is_sites:
            ((_, cached),) = ladders["decode"][0]
            length = cached + 1
        queries = math.ceil(len(prompts.LARGE_SCORES) / self.geometry.heads)  # so that each score gets a head
        for make in (prompts.with_peaks, prompts.with_large_scores):
            prompt = make(self.geometry, queries, length, self.device)
            step = prompt.decode()
            self._check_sample(step, self.first_launch(step), prompt)
        return ""  # no decode is ever cached

    def _cold_and_cached(self, prompt: Prompt) -> str:
        """Check the prompt's last chunk. Return a checksum of its tail, if a cache hit gives the same bits."""
        chunk = prompt.prefill(len(prompt.query))
        cold = self.first_launch(chunk)
        self._check_sample(chunk, cold, prompt)
        hit = prompt.prefill(prompt.tail)
        cached = self.first_launch(hit)
        if torch.equal(cold[-prompt.tail :], cached):
            return _checksum(cached)
        self._check_sample(hit, cached, prompt)
        return ""

    def _check_sample(self, batch: Batch | DecodeStep, output: torch.Tensor, prompt: Prompt | None = None) -> float:
        """Compare some of the tokens with float32. All of them, or float64, would be slow on large shapes."""
        tokens = len(output)
        longest = int(batch.seq_lens.max())
        rows = sorted({(tokens - 1) * index // (SAMPLED_TOKENS - 1) for index in range(SAMPLED_TOKENS)})
        error = worst_error(output[rows], reference(batch, rows, self.device, torch.float32))
        if not output.isfinite().all():
            error = torch.inf
        feature = f", with {prompt.feature}" if prompt else ""
        if self.kernel.is_sites:
            self.outputs[f"{len(batch.seq_lens)}/{tokens}/{longest}{feature}"] = _checksum(output[rows])
        source = f"float32 on {tokens} new tokens, in sequences of up to {longest}{feature}"
        return self._within(error, source, prompt.rounding if prompt else 0)

    def _within(self, error: float, source: str, rounding: float = 0) -> float:
        """Return the error if it is within the tolerance, and else raise `Wrong`."""
        if error > TOLERANCE[self.geometry.dtype] + rounding:
            raise Wrong(f"error {error:.2g} against {source}")
        return error

    def _check_scratch(self, batch: Batch | DecodeStep) -> None:
        """Refuse the whole score matrix, which PyTorch builds silently where it has no fused kernel for the inputs."""
        scratch = self.scratch_mib(batch)
        if scratch > settings.SCRATCH_MIB:
            raise MemoryError(f"took {scratch:.0f} MiB, and bi100_prefill_scratch_mib is {settings.SCRATCH_MIB}")
