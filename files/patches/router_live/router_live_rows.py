"""Let `moe_fused_gate` skip the rows of draft tokens that won't be verified.

In speculative decoding, request `r` has `stride` consecutive rows, of which only the first `live[r]` matter. The others
are called dead. They get the routing of the request's first row, so that no further experts are loaded for them.
"""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from sglang.kernels.jit.utils import is_arch_support_pdl

Routes = tuple[torch.Tensor, torch.Tensor]

COPY_TILE = 128


@triton.jit
def source_rows(rows: tl.tensor, in_range: tl.tensor, live: tl.tensor, STRIDE: tl.constexpr) -> tl.tensor:
    """Return for each row the row whose routing it takes: itself if it is live, and else its request's first.

    A STRIDE of 0 stands for `live=None`. Triton then compiles the branch away.
    """
    if STRIDE > 0:
        position = rows % STRIDE
        count = tl.load(live + rows // STRIDE, mask=in_range, other=0)
        rows = tl.where(position < count, rows, rows - position)
    return rows


@triton.jit
def _copy_dead_rows(
    weights: tl.tensor,
    ids: tl.tensor,
    packed: tl.tensor,
    live: tl.tensor,
    row_count: tl.tensor,
    packed_row_stride: tl.tensor,
    packed_slot_stride: tl.tensor,
    STRIDE: tl.constexpr,
    TOPK: tl.constexpr,
    TILE: tl.constexpr,
    USE_PDL: tl.constexpr,
) -> None:
    """Overwrite the routing of each dead row with that of its request's first row."""
    if USE_PDL:  # launched while the router still runs, as SGLang's own kernels are
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()
    cells = tl.program_id(0) * TILE + tl.arange(0, TILE)
    rows, slots = cells // TOPK, cells % TOPK
    in_range = rows < row_count
    # A padded row has the id -1, and keeps it.
    real = tl.load(ids + cells, mask=in_range, other=-1) >= 0
    sources = source_rows(rows, in_range, live, STRIDE)
    dead = real & (sources != rows)
    source_weights = tl.load(weights + sources * TOPK + slots, mask=dead)
    source_ids = tl.load(ids + sources * TOPK + slots, mask=dead)
    if packed is not None:
        column = packed + slots * packed_slot_stride
        tl.store(column + rows * packed_row_stride, tl.load(column + sources * packed_row_stride, mask=dead), mask=dead)
    tl.store(weights + cells, source_weights, mask=dead)
    tl.store(ids + cells, source_ids, mask=dead)


class LiveRows:
    """The `live` argument of one call.

    Only its type, device and shape are checked. Reading its values would keep the call out of a CUDA graph.
    """

    def __init__(
        self, scores: torch.Tensor, live: torch.Tensor | None, stride: int, packed: torch.Tensor | None
    ) -> None:
        self.rows = scores.shape[0]
        self.stride = stride
        self.packed = packed
        self.live = None if live is None else self._checked(live, scores.device)

    def _checked(self, live: torch.Tensor, device: torch.device) -> torch.Tensor:
        """Return `live` as a contiguous tensor, or raise if it doesn't fit the scores and the stride."""
        if not isinstance(live, torch.Tensor) or live.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"live must be an int32 or int64 tensor, got {getattr(live, 'dtype', type(live).__name__)}")
        if live.device != device:
            raise ValueError(f"live is on {live.device}, but scores is on {device}")
        if not isinstance(self.stride, int) or self.stride < 1:
            raise ValueError(f"live_stride must be a positive integer, got {self.stride!r}")
        if self.rows % self.stride:
            raise ValueError(f"{self.rows} rows don't divide by live_stride {self.stride}")
        if live.ndim != 1 or live.shape[0] < self.rows // self.stride:
            raise ValueError(
                f"live must be 1-D with a count for each of {self.rows // self.stride} requests, "
                f"got shape {list(live.shape)}"
            )
        return live.contiguous()

    def check_slots(self, dp_real_rows: torch.Tensor | None) -> None:
        """Refuse a split of the rows among data-parallel ranks that would cut through a request.

        A dead row would then copy its routing from another rank's row, or from padding.
        """
        if self.live is None or dp_real_rows is None:
            return
        if self.rows % (dp_real_rows.numel() * self.stride):
            raise ValueError(
                f"{self.rows} rows don't split into {dp_real_rows.numel()} DP slots of whole requests "
                f"of live_stride {self.stride}"
            )

    def kernel_arguments(self) -> dict[str, Any]:
        return {"live_ptr": self.live, "LIVE_STRIDE": 0 if self.live is None else self.stride}

    def copying(self, router: Callable[..., Routes]) -> Callable[..., Routes]:
        """Return `router` followed by one kernel that copies routing to the dead rows.

        `router` must return contiguous tables, and knows nothing of `live`.
        """
        if self.live is None or not self.rows:
            return router

        def route_then_copy(*args: Any, **kwargs: Any) -> Routes:
            weights, ids = router(*args, **kwargs)
            packed_strides = (0, 0) if self.packed is None else self.packed.stride()
            tensors = (weights, ids, self.packed, self.live)
            pdl = is_arch_support_pdl()
            options = {"launch_pdl": True} if pdl else {}
            _copy_dead_rows[(triton.cdiv(ids.numel(), COPY_TILE),)](
                *tensors, self.rows, *packed_strides, self.stride, ids.shape[1], COPY_TILE, pdl, **options
            )
            return weights, ids

        return route_then_copy
