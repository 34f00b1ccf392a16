"""Test inputs that imitate the extreme numbers of real models. A kernel that passes on random inputs may fail these.

A sink is a first token that draws most of a head's attention. A needle is one token far back that does the same.
Outliers are channels whose numbers are far larger than the others'.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch

from .batch import FP8_TYPES, Batch, DecodeStep, Geometry
from .synthetic import make_batch, make_step

# The scores that `with_large_scores` gives to successive heads. The first two are beyond the range of float16.
LARGE_SCORES = (80_000, -80_000, 12_000, -20_000)
KEY_BIAS = 128
BIASED_CHANNELS = 8
OUTLIER = 24
PEAK_SCORE = 30
SINK_CHANNEL = 0
NEEDLE_CHANNEL = 1


@dataclass(frozen=True)
class Prompt:
    """One sequence: the keys and values of all its tokens, and the queries of the last few."""

    geometry: Geometry
    query: torch.Tensor  # [tokens, heads, head], in float32
    key: torch.Tensor  # [length, kv_heads, head]
    value: torch.Tensor
    feature: str  # what is hard about it
    rounding: float  # the error that even float32 has on this prompt, which is added to the tolerance

    @property
    def length(self) -> int:
        return len(self.key)

    @property
    def tail(self) -> int:
        """The number of tokens in the last block.

        Even after a full hit in the prefix cache, these are computed again.
        """
        return (self.length - 1) % self.geometry.block_size + 1

    def prefill(self, count: int) -> Batch:
        """Return a batch whose new tokens are the prompt's last `count`.

        Their keys and values are also written to the cache, as vLLM does before it calls a kernel.
        """
        batch = make_batch(self.geometry, [(count, self.length - count)], self.key.device)
        self._fill_cache(batch, batch.block_tables[0])
        tensors = self.query, self.key, self.value
        query, key, value = (tensor[-count:].to(self.geometry.dtype, copy=True) for tensor in tensors)
        return batch._replace(query=query, key=key, value=value)

    def decode(self) -> DecodeStep:
        """Return a decode step with one sequence for each of the prompt's queries. All of them see all the keys."""
        step = make_step(self.geometry, [(1, self.length - 1)], self.key.device)
        self._fill_cache(step, step.block_tables[0])
        count = len(self.query)
        return step._replace(
            query=self.query.to(self.geometry.dtype, copy=True),
            block_tables=step.block_tables.repeat(count, 1),
            seq_lens=step.seq_lens.repeat(count),
            lengths=[self.length] * count,
        )

    def _fill_cache(self, call: Batch | DecodeStep, table: torch.Tensor) -> None:
        """Write all the prompt's keys and values into the call's cache, in the blocks that `table` lists."""
        positions = torch.arange(self.length, device=table.device)
        blocks = table.long()[positions // self.geometry.block_size]
        slots = positions % self.geometry.block_size
        keys = self._as_cached(self.key, call.k_scale)
        call.key_cache[blocks, :, :, slots] = keys.unflatten(-1, (call.key_cache.shape[2], -1))
        call.value_cache[blocks, :, :, slots] = self._as_cached(self.value, call.v_scale)

    def _as_cached(self, tokens: torch.Tensor, scale: float) -> torch.Tensor:
        """Return keys or values as the cache stores them: in the model's type, or scaled and as the bytes of fp8."""
        rounded = tokens.to(self.geometry.dtype)
        fp8 = FP8_TYPES.get(self.geometry.kv_cache_dtype)
        return (rounded / scale).to(fp8).view(torch.uint8) if fp8 else rounded


def with_peaks(geometry: Geometry, queries: int, length: int, device: torch.device) -> Prompt:
    """Return a prompt with outlier channels, a sink at its first token, and a needle a third of the way in.

    Of every four heads, one attends to the sink, one to the needle, and two to neither.
    """
    query, key, value = _random(geometry, queries, length, device)
    key[..., -2:] *= OUTLIER
    query[..., -2:] *= 4 / OUTLIER
    value[..., -1] *= OUTLIER**0.5

    heads = query.view(-1, geometry.head_size)
    for channel, position in ((SINK_CHANNEL, 0), (NEEDLE_CHANNEL, length // 3)):
        key[..., channel] = 0
        key[position, :, channel] = OUTLIER
        heads[:, channel] = 0
        heads[channel::4, channel] = PEAK_SCORE * geometry.head_size**0.5 / OUTLIER
    return Prompt(geometry, query, key, value, "a sink, a needle and outliers", rounding=0)


def with_large_scores(geometry: Geometry, queries: int, length: int, device: torch.device) -> Prompt:
    """Return a prompt whose keys share a large bias, which lifts or lowers all of a head's scores together."""
    query, key, value = _random(geometry, queries, length, device)
    key[..., :BIASED_CHANNELS] = KEY_BIAS
    heads = query.view(-1, geometry.head_size)
    for index, score in enumerate(LARGE_SCORES):
        weight = score * geometry.head_size**0.5 / (BIASED_CHANNELS * KEY_BIAS)
        heads[index :: len(LARGE_SCORES), :BIASED_CHANNELS] = weight
    # A score is a sum over the channels. Each addition may be rounded at the size of the largest score, and those
    # errors grow with the root of their number.
    rounding = max(LARGE_SCORES) * torch.finfo(torch.float32).eps * geometry.head_size**0.5
    return Prompt(geometry, query, key, value, "large scores", rounding)


def _random(geometry: Geometry, queries: int, length: int, device: torch.device) -> tuple[torch.Tensor, ...]:
    """Return seeded random queries, keys and values."""
    generator = torch.Generator(device).manual_seed(1)

    def normal(tokens: int, heads: int) -> torch.Tensor:
        return torch.randn(tokens, heads, geometry.head_size, generator=generator, device=device)

    return normal(queries, geometry.heads), normal(length, geometry.kv_heads), normal(length, geometry.kv_heads)
