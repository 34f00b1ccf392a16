"""The Triton code of triton_paged, in the language of Triton 2.3.1.

A program holds ROWS rows of one KV head, where a row is a token and one of the GROUP query heads that share that KV
head, so each key is loaded once for all of them. The cache's layout is known at compile time, so loads are 16 bytes
wide, and whole tiles need no mask. `scale` turns a product into a score in units of log 2.
"""

# Triton reads annotations as part of its language, and takes none but constexpr.
# mypy: allow-untyped-defs

import triton
import triton.language as tl


@triton.jit
def _load(pointers, within_head, PADDED: tl.constexpr):
    """Load a tile. If the head is PADDED to a power of two, the padding reads as zero."""
    if PADDED:  # noqa: SIM108
        tile = tl.load(pointers, mask=within_head, other=0.0)
    else:
        tile = tl.load(pointers)
    return tile


@triton.jit
def _cached_keys(Cache, page, slot, HEAD: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, X: tl.constexpr):
    """Load cached keys as [WIDTH, keys]. A page is one KV head's part of a block."""
    dim = tl.arange(0, WIDTH)[:, None]
    offsets = (page * (HEAD * BLOCK) + slot % BLOCK * X)[None, :] + (dim // X * (BLOCK * X) + dim % X)
    return _load(Cache + offsets, dim < HEAD, WIDTH != HEAD)


@triton.jit
def _cached_values(Cache, page, slot, HEAD: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """Load cached values as [keys, WIDTH]."""
    dim = tl.arange(0, WIDTH)[None, :]
    return _load(Cache + (page * (HEAD * BLOCK) + slot % BLOCK)[:, None] + dim * BLOCK, dim < HEAD, WIDTH != HEAD)


@triton.jit
def _absorb(result, total, peak, scores, values, scale):
    """Add a tile to the running softmax. Every row must see at least one key by the end of its first step.

    The largest weight is 2 ** 15, so that small ones don't underflow. Each is multiplied as two 16-bit numbers, since
    one is too coarse where values cancel.
    """
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights = tl.math.exp2((scores - new_peak[:, None]) * scale + 15)
    decay = tl.math.exp2((peak - new_peak) * scale)
    rounded = weights.to(values.dtype)
    remainder = (weights - rounded.to(tl.float32)).to(values.dtype)
    result = result * decay[:, None] + tl.dot(rounded, values, tl.dot(remainder, values))
    return result, total * decay + tl.sum(weights, 1), new_peak


@triton.jit(do_not_specialize=["table_stride"])
def pack(
    KeyCache,
    Tables,
    Contexts,
    Packed,
    table_stride,
    HEAD: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    X: tl.constexpr,
    KEYS: tl.constexpr,
):
    """Copy a tile of keys into [sequence, kv_head, token, WIDTH].

    The cache scatters a key in pieces of 16 bytes, and so wastes half of each memory transaction that reads it.
    """
    tile, kv_head, sequence = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    if tile < tl.load(Contexts + sequence) // KEYS:
        slot = tile * KEYS + tl.arange(0, KEYS)
        page = tl.load(Tables + sequence * table_stride + slot // BLOCK).to(tl.int64) * tl.num_programs(1) + kv_head
        packed = Packed + (sequence * tl.num_programs(1) + kv_head).to(tl.int64) * tl.num_programs(0) * (KEYS * WIDTH)
        keys = _cached_keys(KeyCache, page, slot, HEAD, WIDTH, BLOCK, X)
        tl.store(packed + slot[None, :] * WIDTH + tl.arange(0, WIDTH)[:, None], keys)


@triton.jit(do_not_specialize=["table_stride", "packed_tiles", "split_tiles", "splits"])
def attend(
    Query,
    Key,
    Value,
    KeyCache,
    ValueCache,
    Tables,
    Starts,
    Contexts,
    Output,
    Parts,
    Packed,
    table_stride,
    packed_tiles,
    split_tiles,
    splits,
    scale,
    QUERY_STRIDE: tl.constexpr,
    KEY_STRIDE: tl.constexpr,
    VALUE_STRIDE: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    HEAD: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    X: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
):
    """Compute the attention of ROWS rows of one sequence and one KV head.

    With several `splits`, a program takes `split_tiles` of the context, and leaves its share in Parts for `combine`. No
    length is a compile-time constant, so the binary that the probe proves is the one that serves every shape.
    """
    sequence = tl.program_id(2)
    kv_head = tl.program_id(0) % KV_HEADS
    split = tl.program_id(0) // KV_HEADS
    first_row = (tl.num_programs(1) - 1 - tl.program_id(1)) * ROWS  # the last rows have most to do, so they go first
    start = tl.load(Starts + sequence)
    count = tl.load(Starts + sequence + 1) - start
    if first_row >= count * GROUP:
        return
    context = tl.load(Contexts + sequence)

    rows = first_row + tl.arange(0, ROWS)
    token = tl.minimum(rows // GROUP, count - 1)  # rows past the end repeat the last token, and aren't stored
    head = kv_head * GROUP + rows % GROUP
    dim = tl.arange(0, WIDTH)
    step = tl.arange(0, KEYS)
    in_head = dim < HEAD
    batch_row = (start + token).to(tl.int64)
    query = _load(
        Query + (batch_row * QUERY_STRIDE + head * HEAD)[:, None] + dim[None, :], in_head[None, :], WIDTH != HEAD
    )

    result = tl.zeros([ROWS, WIDTH], tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    peak = tl.full([ROWS], float("-inf"), tl.float32)

    table = Tables + sequence * table_stride
    whole = context // KEYS
    begin = split * split_tiles
    end = tl.minimum(begin + split_tiles, whole)
    packed = Packed + (sequence * KV_HEADS + kv_head).to(tl.int64) * packed_tiles * (KEYS * WIDTH)
    for tile in range(begin, tl.minimum(end, packed_tiles)):
        slot = tile * KEYS + step
        page = tl.load(table + slot // BLOCK).to(tl.int64) * KV_HEADS + kv_head
        keys = tl.load(packed + slot[None, :] * WIDTH + dim[:, None])
        values = _cached_values(ValueCache, page, slot, HEAD, WIDTH, BLOCK)
        result, total, peak = _absorb(result, total, peak, tl.dot(query, keys), values, scale)
    for tile in range(tl.maximum(begin, packed_tiles), end):
        slot = tile * KEYS + step
        page = tl.load(table + slot // BLOCK).to(tl.int64) * KV_HEADS + kv_head
        keys = _cached_keys(KeyCache, page, slot, HEAD, WIDTH, BLOCK, X)
        values = _cached_values(ValueCache, page, slot, HEAD, WIDTH, BLOCK)
        result, total, peak = _absorb(result, total, peak, tl.dot(query, keys), values, scale)

    if split == splits - 1:
        if whole * KEYS < context:
            # Slots past the context may hold NaN, which a weight of zero wouldn't cancel.
            slot = whole * KEYS + step
            used = slot < context
            page = tl.load(table + tl.minimum(slot // BLOCK, (context - 1) // BLOCK)).to(tl.int64) * KV_HEADS + kv_head
            keys = _cached_keys(KeyCache, page, slot, HEAD, WIDTH, BLOCK, X)
            values = _cached_values(ValueCache, page, slot, HEAD, WIDTH, BLOCK)
            scores = tl.where(used[None, :], tl.dot(query, keys), float("-inf"))
            values = tl.where(used[:, None], values, tl.zeros_like(values))
            result, total, peak = _absorb(result, total, peak, scores, values, scale)

        for position in range(0, tl.minimum((first_row + ROWS - 1) // GROUP + 1, count), KEYS):
            other = position + step
            other_row = (start + tl.minimum(other, count - 1)).to(tl.int64)
            offset = kv_head * HEAD + dim
            keys = _load(Key + other_row[None, :] * KEY_STRIDE + offset[:, None], in_head[:, None], WIDTH != HEAD)
            values = _load(Value + other_row[:, None] * VALUE_STRIDE + offset[None, :], in_head[None, :], WIDTH != HEAD)
            scores = tl.where(other[None, :] <= token[:, None], tl.dot(query, keys), float("-inf"))
            result, total, peak = _absorb(result, total, peak, scores, values, scale)

    line = batch_row * (KV_HEADS * GROUP) + head
    real = rows < count * GROUP
    if splits > 1:
        part = Parts + (line * splits + split) * (WIDTH + 4)
        tl.store(part[:, None] + dim[None, :], result, mask=real[:, None])
        tl.store(part + WIDTH, total, mask=real)
        tl.store(part + WIDTH + 1, peak * scale, mask=real)
    else:
        normalised = (result / total[:, None]).to(Output.dtype.element_ty)
        tl.store(Output + line[:, None] * HEAD + dim[None, :], normalised, mask=real[:, None] & in_head[None, :])


@triton.jit(do_not_specialize=["splits"])
def combine(Parts, Output, splits, HEAD: tl.constexpr, WIDTH: tl.constexpr, SHARES: tl.constexpr):
    """Join the shares of one token's head. A share of no keys has a peak of -inf, and so no weight."""
    line = tl.program_id(0).to(tl.int64)
    dim = tl.arange(0, WIDTH)
    first = Parts + line * splits * (WIDTH + 4)
    peak = tl.load(first + (splits - 1) * (WIDTH + 4) + WIDTH + 1)  # the last share always has keys
    result = tl.zeros([WIDTH], tl.float32)
    total = 0.0
    for begin in range(0, splits, SHARES):
        split = begin + tl.arange(0, SHARES)
        part = first + split * (WIDTH + 4)
        peaks = tl.load(part + WIDTH + 1, mask=split < splits, other=float("-inf"))
        new_peak = tl.maximum(peak, tl.max(peaks, 0))
        weights = tl.math.exp2(peaks - new_peak)
        decay = tl.math.exp2(peak - new_peak)
        shares = tl.load(part[:, None] + dim[None, :], mask=split[:, None] < splits, other=0.0)
        result = result * decay + tl.sum(shares * weights[:, None], 0)
        total = total * decay + tl.sum(tl.load(part + WIDTH, mask=split < splits, other=0.0) * weights, 0)
        peak = new_peak
    tl.store(Output + line * HEAD + dim, (result / total).to(Output.dtype.element_ty), mask=dim < HEAD)
