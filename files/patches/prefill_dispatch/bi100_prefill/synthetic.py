"""Random batches laid out as vLLM lays them out, and the float64 attention to compare a kernel with."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import torch

from .batch import FP8_TYPES, Batch, Geometry, Lengths

Shape = Sequence[tuple[int, int]]  # new and cached tokens of each sequence


def make_batch(geometry: Geometry, shape: Shape, device: torch.device, sharpness: float = 1.0, seed: int = 0) -> Batch:
    """Blocks are shuffled, and every slot outside a context holds NaN. `sharpness` scales the queries."""
    heads, kv_heads, head_size, dtype, block = geometry[:5]
    queries, contexts = [query for query, _ in shape], [context for _, context in shape]
    generator = torch.Generator(device).manual_seed(seed)
    fp8 = FP8_TYPES.get(geometry.kv_cache_dtype)
    k_scale, v_scale = (0.5, 2.0) if fp8 else (1.0, 1.0)

    def integers(values: Sequence[int]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int32, device=device)

    widths = [-(-(query + context) // block) for query, context in shape]
    blocks = 1 + torch.randperm(sum(widths), generator=generator, device=device)  # block 0 pads the table
    tables = torch.nn.utils.rnn.pad_sequence(list(blocks.split(widths)), batch_first=True)
    slots = (tables[:, :, None] * block + torch.arange(block, device=device)).flatten(1)
    used = torch.cat([row[:context] for row, context in zip(slots, contexts, strict=True)])

    def cache(x: int) -> torch.Tensor:
        tokens = torch.full(((1 + sum(widths)) * block, kv_heads, head_size), torch.nan, device=device)
        tokens[used] = torch.randn(len(used), kv_heads, head_size, generator=generator, device=device)
        pages = tokens.view(-1, block, kv_heads, head_size // x, x).permute(0, 2, 3, 1, 4).contiguous()
        return pages.to(fp8).view(torch.uint8) if fp8 else pages.to(dtype)

    # As in a model, the three are slices of one projection.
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


def reference(batch: Batch, rows: Sequence[int] | None = None, device: str = "cpu") -> torch.Tensor:
    """Attention by its definition, for the ascending `rows` of the query. Not every card has float64."""
    heads, kv_heads, head_size, _, block = batch.geometry[:5]
    wanted = torch.as_tensor(range(len(batch.query)) if rows is None else rows, device=device)
    fp8 = FP8_TYPES.get(batch.kv_cache_dtype)

    def tokens(cache: torch.Tensor, table: torch.Tensor, context: int, scale: float, new: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(context, device=table.device)
        cached = cache[table.long()[positions // block], :, :, positions % block].to(device).flatten(2)
        cached = cached.view(fp8).float().double() * scale if fp8 else cached.double()
        return torch.cat([cached, new.to(device).double()]).repeat_interleave(heads // kv_heads, dim=1)

    outputs = []
    lengths = batch.lengths
    for table, start, count, context in zip(
        batch.block_tables, lengths.starts, lengths.queries, lengths.contexts, strict=True
    ):
        keys = tokens(batch.key_cache, table, context, batch.k_scale, batch.key[start : start + count])
        values = tokens(batch.value_cache, table, context, batch.v_scale, batch.value[start : start + count])
        own = wanted[(wanted >= start) & (wanted < start + count)]
        scores = torch.einsum("qhd,khd->hqk", batch.query.to(device)[own].double(), keys) / head_size**0.5
        distance = (own - start + context)[:, None] - torch.arange(context + count, device=device)
        if batch.alibi_slopes is not None:
            scores -= batch.alibi_slopes.to(device).double()[:, None, None] * distance
        scores.masked_fill_((distance < 0) | (distance >= (batch.sliding_window or context + count)), -torch.inf)
        outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1), values))
    return torch.cat(outputs)


def worst_error(output: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest relative error of any token's head. NaN counts as infinite."""
    expected = expected.float()
    errors = (output.to(expected.device).float() - expected).norm(dim=-1) / expected.norm(dim=-1)
    return errors.nan_to_num(torch.inf, torch.inf).max().item()
