"""What a kernel is given: one layer's tensors, and the lengths of the engine step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import torch

FP8_TYPES = {"fp8": torch.float8_e4m3fn, "fp8_e4m3": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}


class OverBudget(Exception):
    """A kernel can't do this call within the scratch memory that it is allowed."""


class Geometry(NamedTuple):
    """The sizes and features of a layer's attention, which are the same in every call.

    A verdict is for one geometry.
    """

    heads: int
    kv_heads: int
    head_size: int
    dtype: torch.dtype
    block_size: int
    kv_cache_dtype: str = "auto"
    sliding_window: int = 0
    alibi: bool = False

    @property
    def extras(self) -> set[str]:
        """The features that this layer uses and that some kernels don't support."""
        used = {"ALiBi": self.alibi, "a sliding window": self.sliding_window, "fp8": self.kv_cache_dtype != "auto"}
        return {name for name, value in used.items() if value}

    def __str__(self) -> str:
        sizes = f"{self.heads}/{self.kv_heads} heads of size {self.head_size}, blocks of {self.block_size}"
        dtype = str(self.dtype).removeprefix("torch.")
        return ", ".join([sizes, dtype, *sorted(self.extras)])


@dataclass(frozen=True)
class Lengths:
    """The lengths of a batch's sequences, as Python numbers, so that reading them doesn't wait for the card.

    `starts` has each sequence's first row in the query tensor, `queries` its number of new tokens, and `contexts` its
    number of cached tokens.
    """

    starts: Sequence[int]
    queries: Sequence[int]
    contexts: Sequence[int]

    @classmethod
    def packed(cls, queries: Sequence[int], contexts: Sequence[int]) -> Lengths:
        """Return the lengths of sequences whose new tokens follow each other in the query."""
        bounds = [0, *accumulate(queries)]
        return cls(bounds[:-1], queries, contexts)

    @classmethod
    def fetch(cls, query_start_loc: torch.Tensor, seq_lens: torch.Tensor, context_lens: torch.Tensor) -> Lengths:
        """Copy the lengths from the device, with one synchronisation."""
        starts, totals, contexts = torch.stack((query_start_loc[: len(seq_lens)], seq_lens, context_lens)).tolist()
        queries = [total - context for total, context in zip(totals, contexts, strict=True)]
        return cls(starts, queries, contexts)

    @cached_property
    def max_query(self) -> int:
        return max(self.queries, default=0)

    @cached_property
    def max_context(self) -> int:
        return max(self.contexts, default=0)

    @cached_property
    def shape_class(self) -> str:
        """The group that this batch belongs to. Each has its own winner, since kernels' speeds differ by shape.

        `many` has four sequences or more, `cold` has no cached tokens, `short` has at most 128 new tokens in each
        sequence, and `long` is the rest.
        """
        if len(self.queries) >= 4:
            return "many"
        if self.max_context == 0:
            return "cold"
        return "short" if self.max_query <= 128 else "long"


class Batch(NamedTuple):
    """A prefill step: the new tokens of some sequences, whose earlier keys and values are in the cache."""

    query: torch.Tensor  # [tokens, heads, head]
    key: torch.Tensor  # [tokens, kv_heads, head]
    value: torch.Tensor
    # `x` is the number of elements in 16 bytes: vLLM stores each key in pieces of that size.
    key_cache: torch.Tensor  # [blocks, kv_heads, head / x, block, x]
    value_cache: torch.Tensor  # [blocks, kv_heads, head, block]
    block_tables: torch.Tensor  # [sequences, blocks]
    query_start_loc: torch.Tensor  # [sequences + 1]
    seq_lens: torch.Tensor
    context_lens: torch.Tensor
    lengths: Lengths
    kv_cache_dtype: str = "auto"
    alibi_slopes: torch.Tensor | None = None
    sliding_window: int = 0
    k_scale: float = 1.0
    v_scale: float = 1.0
    # Only a site's own kernel reads this. It is None if the caller didn't pass it.
    is_causal_decoder: bool | None = True

    @property
    def shape_class(self) -> str:
        return self.lengths.shape_class

    @property
    def geometry(self) -> Geometry:
        _, heads, head_size = self.query.shape
        return Geometry(
            heads,
            self.key.shape[1],
            head_size,
            self.query.dtype,
            self.value_cache.shape[3],
            self.kv_cache_dtype,
            self.sliding_window,
            self.alibi_slopes is not None,
        )


class DecodeStep(NamedTuple):
    """A decode step: one query for each sequence, whose own key and value are in the cache already."""

    query: torch.Tensor  # [sequences, heads, head]
    key_cache: torch.Tensor
    value_cache: torch.Tensor
    block_tables: torch.Tensor
    seq_lens: torch.Tensor
    lengths: Sequence[int]  # seq_lens, on the host
    head_mapping: torch.Tensor | int  # only a site's own kernel reads it
    scale: float
    kv_cache_dtype: str = "auto"
    alibi_slopes: torch.Tensor | None = None
    k_scale: float = 1.0
    v_scale: float = 1.0

    @property
    def shape_class(self) -> str:
        return "decode"

    @property
    def geometry(self) -> Geometry:
        _, kv_heads, head_size, block_size = self.value_cache.shape
        return Geometry(
            self.query.shape[1],
            kv_heads,
            head_size,
            self.query.dtype,
            block_size,
            self.kv_cache_dtype,
            sliding_window=0,  # in a decode, vLLM applies a window by shortening the block table
            alibi=self.alibi_slopes is not None,
        )
