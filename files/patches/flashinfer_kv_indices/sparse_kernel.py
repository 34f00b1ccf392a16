"""The Triton kernel that writes token indices. It has its own module so that FlashInfer imports without Triton."""

import torch
import triton
import triton.language as tl

# Most blocks are unselected, so a program for each would spend more on launching than on writing.
BLOCKS_PER_PROGRAM = 16
TILE = 128


# No size is a constant of the kernel, so it compiles once.
@triton.jit(do_not_specialize=["blocks", "blocks_per_head", "columns"])
def _write_indices(
    indices: tl.tensor,
    starts: tl.tensor,
    bases: tl.tensor,
    blocks: tl.tensor,
    blocks_per_head: tl.tensor,
    columns: tl.tensor,
    BLOCKS_PER_PROGRAM: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    first = tl.program_id(0) * BLOCKS_PER_PROGRAM
    for block in range(first, tl.minimum(first + BLOCKS_PER_PROGRAM, blocks)):
        start = tl.load(starts + block)
        length = tl.load(starts + block + 1) - start
        if length > 0:
            base = tl.load(bases + block // blocks_per_head * columns + block % columns)
            for done in range(0, length, TILE):
                within = done + tl.arange(0, TILE)
                tl.store(indices + start + within, (base + within).to(tl.int32), mask=within < length)


def write_indices(indices: torch.Tensor, starts: torch.Tensor, bases: torch.Tensor, shape: torch.Size) -> None:
    """Fill `indices` as `sparse_indices.write_with_torch` does."""
    heads, rows, columns = shape
    blocks = heads * rows * columns
    with torch.cuda.device_of(indices):
        _write_indices[(triton.cdiv(blocks, BLOCKS_PER_PROGRAM),)](
            indices, starts, bases, blocks, rows * columns, columns, BLOCKS_PER_PROGRAM, TILE, num_warps=1
        )
