"""Test one kernel: whether it is correct, whether a hit in the prefix cache changes its output, and how fast it is."""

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

# New and cached tokens of three sequences. No length is on a block or tile boundary, one sequence has no context, and
# one has a single new token.
ACCURACY_SHAPE = ((21, 19), (5, 0), (1, 67))
# New and cached tokens of a further sequence for `half`. It computes a sequence's first tokens in float32, so only a
# longer one tests its 16-bit products.
HALF_NEW = 37
HALF_CACHED = 131
SHARPNESS = 4.0
# The largest `worst_error` that passes. The limit for float32 is wide because Triton multiplies that as TF32.
TOLERANCE = {torch.float16: 0.01, torch.bfloat16: 0.05, torch.float32: 0.03}
# Each class is timed on growing shapes, up to the last or until a launch takes this long. The time is then scaled to
# the last shape, so that all kernels can be compared and a slow one can't use up the probe's budget.
SLOW_MS = {"cuda": 300.0, "cpu": 10.0}
REPEATS = 2
SAMPLED_TOKENS = 32
# The most new and cached tokens of the long test prompt, which is used only on a card.
LONG_PROMPT = (2048, 65536)


class Wrong(Exception):
    """A kernel ran, and its output is too far from the reference."""


def judge(trial: Trial, ladders: Ladders) -> Verdict:
    """Check and time a kernel, and return its verdict."""
    try:
        error = trial.accuracy(ladders)
        launches = trial.climb_all(ladders)
        timings = _scaled_to_largest(launches, ladders)
        tail = trial.check_hard_inputs(ladders, timings)
    except Wrong as wrong:
        return Verdict("wrong", str(wrong))
    except Exception as raised:
        # After a fault of the card, every later launch in this process fails too. This call then raises and ends the
        # process, so that the next kernel isn't blamed.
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

    `announce` tells the node which deadline applies next: `compile` before work that may need to compile a kernel, and
    `run` before launches that don't.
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
        """Check a small batch of uneven sequences against float64. Return the error, or raise `Wrong`."""
        shape = list(ACCURACY_SHAPE)
        if self.kernel.decodes and self.kernel.is_sites:
            # A site's decode passes short sequences on to the vendor's kernel, so only a long one tests its own code.
            shape += ladders["decode"][0]
        if self.kernel.family == "half":
            shape.append((HALF_NEW, HALF_CACHED))
        make = make_step if self.kernel.decodes else make_batch
        with_alibi = (False, True) if "ALiBi" in self.kernel.extras else (False,)
        errors = []
        for alibi in with_alibi:
            batch = make(self.geometry._replace(alibi=alibi), shape, self.device, SHARPNESS)
            error = worst_error(self.first_launch(batch, bare=True), reference(batch))
            errors.append(self._require_tolerable(error, "float64"))
        return max(errors)

    def check_hard_inputs(self, ladders: Ladders, timings: Mapping[str, float]) -> str:
        """Check the kernel on the hard inputs of prompts.py, and return the checksum for the verdict's `tail`.

        A long prompt is used if the kernel is fast enough and has the memory for it, and else a short one.
        """
        check = self._check_hard_decodes if self.kernel.decodes else self._check_hard_prefills
        main_class = "decode" if self.kernel.decodes else "long"
        if long_prompt_size := self._long_prompt_size(ladders[main_class][-1], timings.get(main_class)):
            with suppress(OverBudget, torch.cuda.OutOfMemoryError):
                return check(ladders, long_prompt_size)
        return check(ladders, None)

    def climb_all(self, ladders: Ladders) -> dict[str, list[float]]:
        """Check and time the kernel on each class's ladder of shapes, and return the times by class.

        If it is slow even on a ladder's smallest shape, the remaining classes are skipped, except for the last resort.
        """
        launches = {}
        for name, ladder in ladders.items():
            times = self.climb(ladder)
            launches[name] = times
            slow_on_the_smallest = len(times) == 1 and times[0] > self.slow_ms
            if slow_on_the_smallest and not self.kernel.is_last_resort:
                break  # it will win no class
        return launches

    def climb(self, ladder: list[Shape]) -> list[float]:
        """Check and time the shapes in order, and return the times. Stop after a slow one, or if memory runs out."""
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
        """Return a random batch or step of this shape. Its tensors are contiguous, as a site's kernel may require."""
        if self.kernel.decodes:
            step = make_step(self.geometry, shape, self.device)
            return step._replace(query=step.query.contiguous())
        batch = make_batch(self.geometry, shape, self.device)
        return batch._replace(
            query=batch.query.contiguous(), key=batch.key.contiguous(), value=batch.value.contiguous()
        )

    def check(self, batch: Batch | DecodeStep) -> float:
        """Launch the kernel on a batch, and return its error or raise `Wrong`.

        Each shape is checked, since large ones take branches that the small batch of `accuracy` doesn't.
        """
        return self._check_sample(batch, self.first_launch(batch))

    def times(self, batch: Batch | DecodeStep, most: int, within_ms: float) -> list[float]:
        """Return the times of up to `most` launches. Stop early once they have taken `within_ms` in all."""
        times: list[float] = []
        while len(times) < most and sum(times) < within_ms:
            times.append(self.time(batch))
        return times

    def time(self, batch: Batch | DecodeStep) -> float:
        """Return the wall time of one launch in milliseconds, which includes the time of its Python code."""
        began = time.perf_counter()
        self.kernel.run(batch)
        synchronize(self.device)
        elapsed = (time.perf_counter() - began) * 1e3
        if elapsed > self.slow_ms / 10:
            self.announce("run")  # this renews the node's deadline, or a series of long launches would look like a hang
        return elapsed

    def scratch_mib(self, batch: Batch | DecodeStep) -> float:
        """Launch the kernel, and return the memory that it needed beside its output."""
        torch.cuda.reset_peak_memory_stats()
        _output = self.kernel.run(batch)
        return (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 2**20

    def first_launch(self, batch: Batch | DecodeStep, bare: bool = False) -> torch.Tensor:
        """Launch the kernel, which may have to compile first, and return its output once the card has finished.

        With `bare`, the kernel itself computes every row, even those that it would leave to float32 in a server.
        """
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

    def _long_prompt_size(self, largest: Shape, largest_ms: float | None) -> tuple[int, int] | None:
        """Return the new and cached tokens for the long test prompt, or None if there is to be none.

        There is none on a CPU, if the server's contexts are short, or if the kernel would take too long.
        """
        if self.device.type != "cuda" or largest_ms is None:
            return None
        new, cached = (min(tokens, most) for tokens, most in zip(largest[0], LONG_PROMPT, strict=True))
        expected_ms = largest_ms * pairs([(new, cached)]) / pairs(largest)
        if expected_ms > 10 * self.slow_ms or cached < LONG_PROMPT[0]:
            return None
        block = self.geometry.block_size
        return max(2, new // block) * block, cached

    def _check_hard_prefills(self, _ladders: Ladders, long_prompt_size: tuple[int, int] | None) -> str:
        """Check two hard prompts, each with and without a hit in the prefix cache.

        Return a checksum of their last blocks if the hits changed no bit, and else an empty string.
        """
        if self.kernel.family == "half":
            self._check_hard_products()
        block = self.geometry.block_size
        new, cached = long_prompt_size or (2 * block, block)
        # Both prompts end one token before a block boundary, so that their last block has as many tokens as it can
        # without being full.
        length = (new + cached) // block * block - 1
        chunked = prompts.with_peaks(self.geometry, new - 1, length, self.device)
        whole = prompts.with_large_scores(self.geometry, 2 * block - 1, 2 * block - 1, self.device)
        tails = [self._cold_and_cached(prompt) for prompt in (chunked, whole)]
        return "".join(tails) if all(tails) else ""

    def _check_hard_products(self) -> None:
        """Check the 16-bit products of `half` on the hard prompts. Its `run` would use float32 for calls this small."""
        for make in (prompts.with_peaks, prompts.with_large_scores):
            prompt = make(self.geometry, HALF_NEW, HALF_NEW + HALF_CACHED, self.device)
            batch = prompt.prefill(HALF_NEW)
            self._check_sample(batch, self.first_launch(batch, bare=True), prompt)

    def _check_hard_decodes(self, ladders: Ladders, long_prompt_size: tuple[int, int] | None) -> str:
        """Check a decode step on each of two hard prompts."""
        length = 4 * self.geometry.block_size - 1
        if long_prompt_size or self.kernel.is_sites:
            ((_, cached),) = ladders["decode"][0]
            length = cached + 1
        queries = math.ceil(len(prompts.LARGE_SCORES) / self.geometry.heads)  # so that each score gets a head
        for make in (prompts.with_peaks, prompts.with_large_scores):
            prompt = make(self.geometry, queries, length, self.device)
            step = prompt.decode()
            self._check_sample(step, self.first_launch(step), prompt)
        return ""  # no decode is ever cached

    def _cold_and_cached(self, prompt: Prompt) -> str:
        """Run the prompt's last chunk, and then only its last block, as after a hit in the prefix cache. Check both.

        Return a checksum of the last block's output if the two runs gave the same bits, and else an empty string.
        """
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
        """Compare a sample of the output's rows with float32 attention. Return the error, or raise `Wrong`.

        Checking all rows, or in float64, would be slow on large shapes. For a site's kernel, this also adds a checksum
        of the rows to `outputs`.
        """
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
        return self._require_tolerable(error, source, prompt.rounding if prompt else 0)

    def _require_tolerable(self, error: float, source: str, rounding: float = 0) -> float:
        """Return the error if it is within the tolerance, and else raise `Wrong`."""
        if error > TOLERANCE[self.geometry.dtype] + rounding:
            raise Wrong(f"error {error:.2g} against {source}")
        return error

    def _check_scratch(self, batch: Batch | DecodeStep) -> None:
        """Raise if the fused kernel takes more memory than bi100_prefill_scratch_mib allows.

        If PyTorch has no fused kernel for the inputs, it builds the whole matrix of scores without a warning.
        """
        scratch = self.scratch_mib(batch)
        if scratch > settings.SCRATCH_MIB:
            raise MemoryError(f"took {scratch:.0f} MiB, and bi100_prefill_scratch_mib is {settings.SCRATCH_MIB}")
