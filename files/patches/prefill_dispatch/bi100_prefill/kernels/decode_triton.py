"""The Triton code that decode_split.py launches. It uses only what Triton 2.3.1, the vendor's version, has."""

# Triton reads annotations as part of its language, and takes none but constexpr.
# mypy: allow-untyped-defs

import triton
import triton.language as tl

from .paged_triton import _absorb, _cached_keys, _cached_values


@triton.jit(do_not_specialize=["query_stride", "table_stride", "tiles"])
def attend(
    Query,
    KeyCache,
    ValueCache,
    Tables,
    Lengths,
    Parts,
    query_stride,
    table_stride,
    tiles,
    scale,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    HEAD: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    X: tl.constexpr,
    KEYS: tl.constexpr,
):
    """Attend with the GROUP query heads of one KV head, over `tiles` tiles of one sequence. Store that share in Parts.

    No length is a compile-time constant, so the binary that the probe proves is the one that serves every shape.
    """
    split, kv_head, sequence = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    kv_heads = tl.num_programs(1)
    length = tl.load(Lengths + sequence)
    table = Tables + sequence * table_stride
    row = tl.arange(0, ROWS)
    dim = tl.arange(0, WIDTH)
    step = tl.arange(0, KEYS)
    head = kv_head * GROUP + row
    real = (row < GROUP)[:, None] & (dim < HEAD)[None, :]
    query = tl.load(Query + sequence * query_stride + head[:, None] * HEAD + dim[None, :], mask=real, other=0.0)

    result = tl.zeros([ROWS, WIDTH], tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    peak = tl.full([ROWS], float("-inf"), tl.float32)
    whole = length // KEYS
    for tile in range(split * tiles, tl.minimum(split * tiles + tiles, whole)):
        slot = tile * KEYS + step
        page = tl.load(table + slot // BLOCK).to(tl.int64) * kv_heads + kv_head
        keys = _cached_keys(KeyCache, page, slot, HEAD, WIDTH, BLOCK, X)
        values = _cached_values(ValueCache, page, slot, HEAD, WIDTH, BLOCK)
        result, total, peak = _absorb(result, total, peak, tl.dot(query, keys), values, scale)
    if (whole // tiles == split) & (whole * KEYS < length):
        # Slots past the end may hold NaN, which a weight of zero wouldn't cancel.
        slot = whole * KEYS + step
        used = slot < length
        page = tl.load(table + tl.minimum(slot // BLOCK, (length - 1) // BLOCK)).to(tl.int64) * kv_heads + kv_head
        keys = _cached_keys(KeyCache, page, slot, HEAD, WIDTH, BLOCK, X)
        values = _cached_values(ValueCache, page, slot, HEAD, WIDTH, BLOCK)
        scores = tl.where(used[None, :], tl.dot(query, keys), float("-inf"))
        values = tl.where(used[:, None], values, tl.zeros_like(values))
        result, total, peak = _absorb(result, total, peak, scores, values, scale)

    part = Parts + ((sequence * kv_heads * GROUP + head) * tl.num_programs(0) + split) * (HEAD + 2)
    tl.store(part[:, None] + dim[None, :], result, mask=real)
    tl.store(part + HEAD, total, mask=row < GROUP)
    tl.store(part + HEAD + 1, peak * scale, mask=row < GROUP)


@triton.jit(do_not_specialize=["splits"])
def combine(Parts, Output, splits, HEAD: tl.constexpr, DIMS: tl.constexpr, SHARES: tl.constexpr):
    """Join the shares of DIMS elements of one head. A share of no keys has a peak of -inf, and so no weight."""
    line = tl.program_id(0)
    dim = tl.program_id(1) * DIMS + tl.arange(0, DIMS)
    first = Parts + line * splits * (HEAD + 2)
    peak = tl.load(first + HEAD + 1)  # the first share always has keys
    result = tl.zeros([DIMS], tl.float32)
    total = 0.0
    for begin in range(0, splits, SHARES):
        split = begin + tl.arange(0, SHARES)
        part = first + split * (HEAD + 2)
        there = split < splits
        peaks = tl.load(part + HEAD + 1, mask=there, other=float("-inf"))
        totals = tl.load(part + HEAD, mask=there, other=0.0)
        shares = tl.load(part[:, None] + dim[None, :], mask=there[:, None] & (dim < HEAD)[None, :], other=0.0)
        new_peak = tl.maximum(peak, tl.max(peaks, 0))
        weights = tl.math.exp2(peaks - new_peak)
        decay = tl.math.exp2(peak - new_peak)
        result = result * decay + tl.sum(shares * weights[:, None], 0)
        total = total * decay + tl.sum(totals * weights, 0)
        peak = new_peak
    tl.store(Output + line * HEAD + dim, (result / total).to(Output.dtype.element_ty), mask=dim < HEAD)
