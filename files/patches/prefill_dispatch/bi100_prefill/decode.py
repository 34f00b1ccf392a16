"""Our PagedAttention.forward_decode.

It keeps long sequences from the vendor's kernel, which is said to hang on them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import settings
from .batch import DecodeStep
from .catalog import decode_candidates
from .router import Router
from .runtime import Runtime


class DecodeDispatcher:
    """Gives a decode step with a sequence longer than bi100_decode_limit to the chosen kernel.

    Every other step goes to `original`, which is the tree's own forward_decode.
    """

    def __init__(self, original: Callable[..., torch.Tensor], runtime: Runtime | None = None) -> None:
        self._original = original
        self._runtime = runtime or Runtime.from_stamp()
        self._router = Router("decode", decode_candidates, self._runtime)
        self._seq_lens: torch.Tensor | None = None
        self._lengths: Sequence[int] = ()

    def forward_decode(
        self,
        query: torch.Tensor,
        key_cache: torch.Tensor,
        value_cache: torch.Tensor,
        block_tables: torch.Tensor,
        seq_lens: torch.Tensor,
        max_seq_len: int,
        kv_cache_dtype: str,
        num_kv_heads: torch.Tensor | int,  # the vendor passes each head's KV head
        scale: float,
        alibi_slopes: torch.Tensor | None,
        k_scale: float,
        v_scale: float,
        **blocksparse: Any,
    ) -> torch.Tensor:
        """Return the attention of one decode step. The arguments are those of vLLM's own function."""
        tensors = query, key_cache, value_cache, block_tables, seq_lens
        # While a CUDA graph is captured, max_seq_len is only a bound, and nothing may be copied to the host.
        is_long = max_seq_len > settings.DECODE_LIMIT and not blocksparse and not _capturing(query)
        if is_long or self._router.changed:
            step = DecodeStep(
                *tensors, [max_seq_len], num_kv_heads, scale, kv_cache_dtype, alibi_slopes, k_scale, v_scale
            )
            if is_long:
                return self._serve(step)
            # Choose the kernel now, so that the evidence names it even before any sequence is long.
            self._router.route(step)
            self._write_evidence()
        return self._original(
            *tensors, max_seq_len, kv_cache_dtype, num_kv_heads, scale, alibi_slopes, k_scale, v_scale, **blocksparse
        )

    def _serve(self, as_given: DecodeStep) -> torch.Tensor:
        """Run a long step on the chosen kernel, or on the site's own function if that fails, and update the evidence.

        `as_given.lengths` has only the longest length, since vLLM passes no other as a Python number.
        """
        route = self._router.route(as_given)
        try:
            step = self._with_lengths(as_given)
            _check_lengths(step)
            _, output = self._router.serve(route, step)
        except Exception as error:
            _, output = self._router.hand_over(route, as_given, error)
        if self._router.changed:
            self._write_evidence()
        return output

    def _with_lengths(self, step: DecodeStep) -> DecodeStep:
        """Return the step with every sequence's length on the host.

        They are fetched once a step, since vLLM hands the same tensor to every layer.
        """
        if step.seq_lens is not self._seq_lens:
            self._lengths = step.lengths if len(step.query) == 1 else step.seq_lens.tolist()
            self._seq_lens = step.seq_lens
            self._router.changed = True
        return step._replace(lengths=self._lengths)

    def _write_evidence(self) -> None:
        self._runtime.evidence.write(decode=self._router.summary() | {"limit": settings.DECODE_LIMIT})


def _capturing(query: torch.Tensor) -> bool:
    return query.is_cuda and torch.cuda.is_current_stream_capturing()


def _check_lengths(step: DecodeStep) -> None:
    """Refuse lengths with which a kernel would read out of bounds."""
    if len(step.lengths) != len(step.query) or min(step.lengths) < 1:
        raise ValueError(f"The lengths {step.lengths} don't fit a decode step of {len(step.query)} sequences.")
    longest = max(step.lengths)
    width = step.block_tables.shape[1]
    block = step.value_cache.shape[3]
    if longest > width * block:
        raise ValueError(f"The block table is too narrow: {width} blocks of {block} tokens can't hold {longest}.")
