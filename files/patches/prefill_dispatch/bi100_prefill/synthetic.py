"""Random batches laid out as vLLM lays them out, and the float64 attention to compare a kernel with."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate

import torch

from .batch import FP8_TYPES, Batch, DecodeStep, Geometry, Lengths
from .shapes import Shape


def make_batch(geometry: Geometry, shape: Shape, device: torch.device, sharpness: float = 1.0, seed: int = 0) -> Batch:
    """Return a random batch of this shape, with its blocks shuffled in the cache.

    Every cache slot outside a context holds NaN, which exposes a kernel that reads one. `sharpness` multiplies the
    queries: a larger one puts the attention on fewer keys.
    """
    heads, kv_heads, head_size, dtype, block = geometry[:5]
    queries = [query for query, _ in shape]
    contexts = [context for _, context in shape]
    generator = torch.Generator(device).manual_seed(seed)
    fp8 = FP8_TYPES.get(geometry.kv_cache_dtype)
    k_scale, v_scale = (0.5, 2.0) if fp8 else (1.0, 1.0)

    def integers(values: Sequence[int]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int32, device=device)

    widths = [math.ceil((query + context) / block) for query, context in shape]  # in blocks
    blocks = 1 + torch.randperm(sum(widths), generator=generator, device=device)  # block 0 pads the table
    tables = torch.nn.utils.rnn.pad_sequence(list(blocks.split(widths)), batch_first=True)
    slots = (tables[:, :, None] * block + torch.arange(block, device=device)).flatten(1)
    used = torch.cat([row[:context] for row, context in zip(slots, contexts, strict=True)])

    def cache(x: int) -> torch.Tensor:
        """Return a random cache, as [blocks, kv_heads, head / x, block, x]."""
        tokens = torch.full(((1 + sum(widths)) * block, kv_heads, head_size), torch.nan, device=device)
        tokens[used] = torch.randn(len(used), kv_heads, head_size, generator=generator, device=device)
        pages = tokens.view(-1, block, kv_heads, head_size // x, x).permute(0, 2, 3, 1, 4).contiguous()
        return pages.to(fp8).view(torch.uint8) if fp8 else pages.to(dtype)

    # As in a real model, the query, key and value are slices of one tensor, so they aren't contiguous.
    packed = torch.randn(sum(queries), heads + 2 * kv_heads, head_size, generator=generator, device=device)
    packed[:, :heads] *= sharpness
    query, key, value = packed.to(dtype).split([heads, kv_heads, kv_heads], dim=1)
    return Batch(
        query,
        key,
        value,
        cache(16 if fp8 else 16 // query.element_size()),
        cache(1).squeeze(-1),
        tables.int(),
        integers([0, *accumulate(queries)]),
        integers([query + context for query, context in shape]),
        integers(contexts),
        Lengths.packed(queries, contexts),
        geometry.kv_cache_dtype,
        2 ** -torch.linspace(1, 8, heads, device=device) if geometry.alibi else None,
        geometry.sliding_window,
        k_scale,
        v_scale,
    )


def make_step(
    geometry: Geometry, shape: Shape, device: torch.device, sharpness: float = 1.0, seed: int = 0
) -> DecodeStep:
    """Return a random decode step, made as `make_batch` makes a batch.

    Each sequence has one new token, whose key and value are in the cache too.
    """
    lengths = [context + 1 for _, context in shape]
    batch = make_batch(geometry, [(1, length) for length in lengths], device, sharpness, seed)
    return DecodeStep(
        batch.query,
        batch.key_cache,
        batch.value_cache,
        batch.block_tables,
        batch.context_lens,
        lengths,
        torch.arange(geometry.heads, dtype=torch.int32) // (geometry.heads // geometry.kv_heads),
        geometry.head_size**-0.5,
        batch.kv_cache_dtype,
        batch.alibi_slopes,
        batch.k_scale,
        batch.v_scale,
    )


def reference(
    batch: Batch | DecodeStep,
    rows: Sequence[int] | None = None,
    device: torch.device | str = "cpu",
    dtype: torch.dtype = torch.float64,
) -> torch.Tensor:
    """Compute attention by its definition, as the standard for a kernel's output.

    `rows` picks rows of the query, in ascending order. The default device is the CPU, since not every card has float64.
    """
    heads, kv_heads, head_size, _, block, _, window, _ = batch.geometry
    wanted = torch.as_tensor(range(len(batch.query)) if rows is None else rows, device=device)
    fp8 = FP8_TYPES.get(batch.kv_cache_dtype)
    if isinstance(batch, DecodeStep):
        lengths = Lengths.packed([1] * len(batch.lengths), batch.lengths)
        scale = batch.scale
    else:
        lengths = batch.lengths
        scale = head_size**-0.5

    def cached(cache: torch.Tensor, table: torch.Tensor, context: int, factor: float) -> torch.Tensor:
        """Return a sequence's cached keys or values, as [context, kv_heads, head]."""
        positions = torch.arange(context, device=table.device)
        tokens = cache[table.long()[positions // block], :, :, positions % block].to(device).flatten(2)
        return tokens.view(fp8).float().to(dtype) * factor if fp8 else tokens.to(dtype)

    outputs = []
    for table, start, count, context in zip(
        batch.block_tables, lengths.starts, lengths.queries, lengths.contexts, strict=True
    ):
        keys = cached(batch.key_cache, table, context, batch.k_scale)
        values = cached(batch.value_cache, table, context, batch.v_scale)
        if isinstance(batch, Batch):
            keys = torch.cat([keys, batch.key[start : start + count].to(device, dtype)])
            values = torch.cat([values, batch.value[start : start + count].to(device, dtype)])
        its_rows = wanted[(wanted >= start) & (wanted < start + count)]
        query = batch.query.to(device)[its_rows].to(dtype).view(len(its_rows), kv_heads, heads // kv_heads, head_size)
        scores = torch.einsum("qgsd,kgd->gsqk", query, keys) * scale
        distance = (its_rows - start + len(keys) - count)[:, None] - torch.arange(len(keys), device=device)
        if batch.alibi_slopes is not None:
            scores -= batch.alibi_slopes.to(device, dtype).view(kv_heads, -1, 1, 1) * distance
        scores.masked_fill_((distance < 0) | (distance >= (window or len(keys))), -torch.inf)
        outputs.append(torch.einsum("gsqk,kgd->qgsd", scores.softmax(-1), values).flatten(1, 2))
    return torch.cat(outputs)


def worst_error(output: torch.Tensor, expected: torch.Tensor) -> float:
    """Return the largest relative error of any token's head. NaN counts as infinite."""
    expected = expected.float()
    errors = (output.to(expected.device).float() - expected).norm(dim=-1) / expected.norm(dim=-1)
    return errors.nan_to_num(torch.inf, torch.inf).max().item()
