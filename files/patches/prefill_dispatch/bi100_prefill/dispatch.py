"""Our PagedAttention.forward_prefix, which runs the chosen kernel and records that in the worker's evidence."""

from __future__ import annotations

import operator
from collections import Counter

import torch

from .batch import Batch, Lengths
from .catalog import candidates
from .router import Router
from .runtime import Runtime


class Dispatcher:
    """Gives each prefill that reads the paged cache to the chosen kernel."""

    def __init__(self, runtime: Runtime | None = None) -> None:
        self._runtime = runtime or Runtime.from_stamp()
        self._router = Router("prefill", candidates, self._runtime)
        self._step: tuple[torch.Tensor | None, ...] = (None, None, None)  # the tensors that _lengths came from
        self._lengths = Lengths((), (), ())
        self._cached_calls: Counter[str] = Counter()

    def forward_prefix(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache_dtype: str,
        key_cache: torch.Tensor,
        value_cache: torch.Tensor,
        block_tables: torch.Tensor,
        query_start_loc: torch.Tensor,
        seq_lens_tensor: torch.Tensor,
        context_lens: torch.Tensor,
        max_query_len: int,
        alibi_slopes: torch.Tensor | None = None,
        sliding_window: int | None = None,
        k_scale: float = 1.0,
        v_scale: float = 1.0,
        is_causal_decoder: bool | None = None,  # passed by some sites' trees; attention is causal either way
    ) -> torch.Tensor:
        """Return the attention of the new tokens. The arguments are those of vLLM's own function."""
        batch = Batch(
            query,
            key,
            value,
            key_cache,
            value_cache,
            block_tables,
            query_start_loc,
            seq_lens_tensor,
            context_lens,
            self._lengths,
            kv_cache_dtype,
            alibi_slopes,
            max(sliding_window or 0, 0),
            k_scale,
            v_scale,
            is_causal_decoder,
        )
        route = self._router.route(batch)
        try:
            batch = self._with_lengths(batch)
            _check_table(batch)
            kernel, output = self._router.serve(route, batch)
        except Exception as error:
            # The site's function reads the lengths from the tensors. Of `lengths` it needs only the longest query, so
            # that is all that is filled in.
            as_given = batch._replace(lengths=Lengths.packed([max_query_len], [0]))
            kernel, output = self._router.hand_over(route, as_given, error)
        if self._lengths.max_context:
            self._cached_calls[kernel.name] += 1
        if self._router.changed:
            self._runtime.evidence.write(**self._router.summary(), cached_calls=self._cached_calls)
        return output

    def _with_lengths(self, batch: Batch) -> Batch:
        """Return the batch with its `lengths` filled in. They are fetched from the card and checked once for each step.

        vLLM builds new length tensors for each step and passes the same objects to every layer, so the objects'
        identity tells whether a new step has begun. A new step also marks the evidence as due to be written.
        """
        step = batch.query_start_loc, batch.seq_lens, batch.context_lens
        if all(map(operator.is_, step, self._step)):
            return batch
        self._router.changed = True
        # If the check below raises, no later layer may take these lengths for checked.
        self._step = (None, None, None)
        self._lengths = Lengths.fetch(*step)
        _check_lengths(self._lengths, len(batch.query))
        self._step = step
        return batch._replace(lengths=self._lengths)


def _check_lengths(lengths: Lengths, tokens: int) -> None:
    """Refuse lengths with which a kernel would read out of bounds, or leave rows unwritten."""
    negative = any(count < 0 for count in (*lengths.queries, *lengths.contexts))
    packed = lengths.starts == Lengths.packed(lengths.queries, lengths.contexts).starts
    if negative or not packed or sum(lengths.queries) != tokens:
        raise ValueError(
            f"The lengths don't fit a query of {tokens} tokens: sequences start at {lengths.starts}, with "
            f"{lengths.queries} new and {lengths.contexts} cached tokens."
        )


def _check_table(batch: Batch) -> None:
    """Refuse a block table that is too narrow for the longest context."""
    context = batch.lengths.max_context
    width = batch.block_tables.shape[1]
    block = batch.value_cache.shape[3]
    if context > width * block:
        raise ValueError(
            f"The block table is too narrow: {width} blocks of {block} tokens can't hold a context of {context}. One "
            "cause is vLLM 0.6.3 with chunked prefill and prefix caching, but without the patch prefix_cache_fix."
        )
