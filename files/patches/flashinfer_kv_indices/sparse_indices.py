"""Turn a mask of variable-size blocks into the token indices of each row, in CSR form."""

from collections.abc import Callable

import torch

Writer = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Size], None]

INT32_LIMIT = 2**31


def expand_with(write: Writer, mask: torch.Tensor, sizes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return int32 `indptr` and `indices` for `mask` [heads, rows, columns] and `sizes` [heads, columns]."""
    if mask.ndim != 3 or sizes.shape != mask.shape[::2] or not 0 < mask.numel() < INT32_LIMIT:
        raise ValueError(
            "block_mask_map must be [heads, rows, columns] with 1 to 2**31 - 1 blocks, and block_col_sz "
            f"[heads, columns]; got {list(mask.shape)} and {list(sizes.shape)}"
        )
    # An unselected block stays in, with length 0: nonzero() would cost a second wait for the device.
    starts = _offsets(mask.bool() * sizes.unsqueeze(1))
    bases = _offsets(sizes)
    total, tokens, smallest = torch.stack((starts[-1], bases[-1], sizes.min())).tolist()
    if smallest < 0:
        raise ValueError(f"block_col_sz holds the negative size {smallest}")
    if max(total, tokens) >= INT32_LIMIT:
        raise ValueError(
            f"block_mask_map selects {total} indices into {tokens} tokens, and FlashInfer's int32 needs both "
            "below 2**31. Plan fewer heads at a time."
        )
    indices = torch.empty(total, dtype=torch.int32, device=mask.device)
    if total:
        write(indices, starts, bases, mask.shape)
    return starts[:: mask.shape[2]].int(), indices


def write_with_torch(indices: torch.Tensor, starts: torch.Tensor, bases: torch.Tensor, shape: torch.Size) -> None:
    """Number each block's tokens.

    `starts` gives each block's place in `indices`, and `bases` the first token of each head's columns. Both end
    with their total.
    """
    heads, _, columns = shape
    shifts = bases[:-1].view(heads, 1, columns) - starts[:-1].view(shape)
    repeated = shifts.flatten().int().repeat_interleave(starts.diff().int(), output_size=len(indices))
    torch.arange(len(indices), out=indices).add_(repeated)


def write_with_triton(indices: torch.Tensor, starts: torch.Tensor, bases: torch.Tensor, shape: torch.Size) -> None:
    from .sparse_kernel import write_indices

    write_indices(indices, starts, bases, shape)


def _offsets(lengths: torch.Tensor) -> torch.Tensor:
    offsets = lengths.new_zeros(lengths.numel() + 1, dtype=torch.int64)
    torch.cumsum(lengths.flatten(), 0, out=offsets[1:])
    return offsets
