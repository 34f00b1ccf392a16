"""Queries, keys and values that are hard on a kernel's accuracy or its speed. The tests use them too."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch


class Tokens(NamedTuple):
    """One sequence. The queries are those of its last tokens."""

    query: torch.Tensor  # [new tokens, heads, head]
    key: torch.Tensor  # [tokens, kv_heads, head]
    value: torch.Tensor

    def add_to_scores(self, scores: torch.Tensor) -> None:
        """Add a number for each key to its score with every query. The first channel is given over to that."""
        self.query[..., 0] = self.query.shape[2] ** 0.5
        self.key[..., 0] = scores[:, None]

    def positions(self) -> torch.Tensor:
        return torch.arange(len(self.key), device=self.key.device)


def sharpened(tokens: Tokens, factor: float) -> None:
    """Multiply the queries, which puts the weight on fewer keys."""
    tokens.query.mul_(factor)


def biased_keys(tokens: Tokens, score: float) -> None:
    """Make every score about `score`, as a bias of the keys does."""
    bias = 300
    channels = 4
    query = tokens.query[..., :channels]
    query.mul_(0.03).add_(1).mul_(score * tokens.query.shape[2] ** 0.5 / (channels * bias))
    tokens.key[..., :channels] = bias


def needle(tokens: Tokens, score: float, place: float, value_size: float = 1.0) -> None:
    """Raise one key's scores. It lies at this share of the way through the cached tokens."""
    position = int((len(tokens.key) - len(tokens.query)) * place)
    tokens.add_to_scores(score * (tokens.positions() == position))
    tokens.value[position] *= value_size


def needle_among_equals(tokens: Tokens) -> None:
    """Give all keys but one the same score. That one has most of the weight, and the only value near zero."""
    tokens.query.zero_()
    tokens.value.add_(5)
    needle(tokens, score=math.log(len(tokens.key)) + 2, place=0.3, value_size=0)


def sink_among_peaks(tokens: Tokens) -> None:
    """Leave some rows' results to a few keys that lie well below a late sink."""
    sharpened(tokens, 3)
    needle(tokens, score=3 * math.sqrt(2 * math.log(len(tokens.key))) + 2, place=0.3, value_size=0)


def ramp(tokens: Tokens, rise: float) -> None:
    """Make the scores rise evenly by this much, from the first key to the last."""
    tokens.add_to_scores(rise * tokens.positions() / len(tokens.key))


def outlier_keys(tokens: Tokens) -> None:
    """Make four channels of the queries and keys far larger than the rest."""
    tokens.query[..., :4] *= 6
    tokens.key[..., :4] *= 20


def outlier_values(tokens: Tokens, channels: int) -> None:
    """Make so many channels of the values far larger than the rest."""
    tokens.value[..., :channels] *= 100


def even_over_positive_values(tokens: Tokens, size: float) -> None:
    """Give all keys about the same weight, and put all values between 0 and `size`."""
    tokens.query.mul_(0.01)
    tokens.value.sigmoid_().mul_(size)


def scaled_values(tokens: Tokens, factor: float) -> None:
    tokens.value.mul_(factor)


def cancelling_values(tokens: Tokens) -> None:
    """Give every other key nearly its neighbour's scores, and the opposite of its value."""
    pairs = len(tokens.key) // 2
    tokens.key[1::2].mul_(0.05).add_(tokens.key[::2][:pairs])
    tokens.value[1::2] = -tokens.value[::2][:pairs]


KINDS: dict[str, Callable[[Tokens], None]] = {
    "normal": partial(sharpened, factor=1),
    "queries times 2": partial(sharpened, factor=2),
    "queries times 8": partial(sharpened, factor=8),
    "queries times 2,000": partial(sharpened, factor=2000),
    "scores near 40,000": partial(biased_keys, score=40_000),
    "scores near -10,000": partial(biased_keys, score=-10_000),
    "scores near 100,000": partial(biased_keys, score=100_000),
    "a sink": partial(needle, score=14, place=0, value_size=0.001),
    "a late sink": partial(needle, score=14, place=0.5, value_size=0.001),
    "a sink among peaks": sink_among_peaks,
    "a faint needle": partial(needle, score=6, place=0.3),
    "a needle": partial(needle, score=18, place=0.3),
    "a late needle": partial(needle, score=18, place=0.99),
    "a needle among equals": needle_among_equals,
    "rising scores": partial(ramp, rise=300),
    "falling scores": partial(ramp, rise=-300),
    "outlier channels in keys": outlier_keys,
    "an outlier channel in values": partial(outlier_values, channels=1),
    "outlier channels in values": partial(outlier_values, channels=4),
    "even over values to 30": partial(even_over_positive_values, size=30),
    "even over values to 60,000": partial(even_over_positive_values, size=60_000),
    "small values": partial(scaled_values, factor=0.002),
    "cancelling values": cancelling_values,
}


def make_tokens(kind: str, geometry: Any, new: int, length: int, device: torch.device, seed: int = 0) -> Tokens:
    """Return a seeded random sequence of one of the `KINDS`."""
    generator = torch.Generator(device).manual_seed(seed)
    normal = partial(torch.randn, generator=generator, device=device)
    key_shape = (length, geometry.kv_heads, geometry.head_size)
    tokens = Tokens(normal(new, geometry.heads, geometry.head_size), normal(key_shape), normal(key_shape))
    KINDS[kind](tokens)
    return Tokens(*(tensor.to(geometry.dtype) for tensor in tokens))


def put(tokens: Tokens, batch: Any, index: int = 0) -> Any:
    """Write the tokens into a sequence of a prefill's batch or a decode step, and return that.

    The sequence may be a chunk that ends before they do. As in vLLM, its new keys and values are in the cache too.
    """
    length = int(batch.seq_lens[index])
    block_size, x = batch.key_cache.shape[3:]
    positions = tokens.positions()[:length]
    blocks = batch.block_tables[index].long()[positions // block_size]
    batch.key_cache[blocks, :, :, positions % block_size] = tokens.key[:length].unflatten(2, (-1, x))
    batch.value_cache[blocks, :, :, positions % block_size] = tokens.value[:length]
    queries_end = len(tokens.query) - (len(tokens.key) - length)
    if batch.shape_class == "decode":
        batch.query[index] = tokens.query[queries_end - 1]
        return batch
    new = batch.lengths.queries[index]
    rows = slice(batch.lengths.starts[index], batch.lengths.starts[index] + new)
    batch.query[rows] = tokens.query[queries_end - new : queries_end]
    batch.key[rows] = tokens.key[length - new : length]
    batch.value[rows] = tokens.value[length - new : length]
    return batch
