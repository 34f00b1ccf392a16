"""Dead verify rows for `moe_fused_gate`.

Request `r` owns `stride` consecutive rows, of which the first `live[r]` matter. The others are dead, and take the
routing of the request's first row, so that they load no further experts.
"""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from sglang.kernels.jit.utils import is_arch_support_pdl

Routes = tuple[torch.Tensor, torch.Tensor]


@triton.jit
def source_rows(rows: tl.tensor, in_range: tl.tensor, live: tl.tensor, STRIDE: tl.constexpr) -> tl.tensor:
    """The row whose routing each row takes. A stride of 0 stands for `live=None`, and compiles to nothing."""
    if STRIDE > 0:
        position = rows % STRIDE
        count = tl.load(live + rows // STRIDE, mask=in_range, other=0)
        rows = tl.where(position < count, rows, rows - position)
    return rows


@triton.jit
def _copy_row(
    table: tl.tensor, row_stride: tl.tensor, row: tl.tensor, source: tl.tensor, slots: tl.tensor, mask: tl.tensor
) -> None:
    tl.store(table + row * row_stride + slots, tl.load(table + source * row_stride + slots, mask=mask), mask=mask)


@triton.jit
def _copy_dead_rows(
    weights: tl.tensor,
    ids: tl.tensor,
    packed: tl.tensor,
    live: tl.tensor,
    packed_row_stride: tl.tensor,
    packed_slot_stride: tl.tensor,
    STRIDE: tl.constexpr,
    TOPK: tl.constexpr,
    SLOTS: tl.constexpr,
    USE_PDL: tl.constexpr,
) -> None:
    if USE_PDL:  # launched while the router still runs, as SGLang's own kernels are
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()
    row = tl.program_id(0)
    slots = tl.arange(0, SLOTS)
    source = source_rows(row, row >= 0, live, STRIDE)
    # A padded row has the id -1, and keeps it.
    own_ids = tl.load(ids + row * TOPK + slots, mask=slots < TOPK, other=-1)
    mask = (own_ids >= 0) & (source != row)
    _copy_row(weights, TOPK, row, source, slots, mask)
    _copy_row(ids, TOPK, row, source, slots, mask)
    if packed is not None:
        _copy_row(packed, packed_row_stride, row, source, slots * packed_slot_stride, mask)


class LiveRows:
    """One call's `live`, checked from metadata alone, so that the call can be captured in a CUDA graph."""

    def __init__(
        self, scores: torch.Tensor, live: torch.Tensor | None, stride: int, packed: torch.Tensor | None
    ) -> None:
        self.rows, self.stride, self.packed = scores.shape[0], stride, packed
        self.live = None if live is None else self._checked(live, scores.device)

    def _checked(self, live: torch.Tensor, device: torch.device) -> torch.Tensor:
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
        """Refuse data-parallel slots that cut a request: its first row could be another rank's, or padding."""
        if self.live is not None and dp_real_rows is not None and self.rows % (dp_real_rows.numel() * self.stride):
            raise ValueError(
                f"{self.rows} rows don't split into {dp_real_rows.numel()} DP slots of whole requests "
                f"of live_stride {self.stride}"
            )

    def kernel_arguments(self) -> dict[str, Any]:
        return {"live_ptr": self.live, "LIVE_STRIDE": 0 if self.live is None else self.stride}

    def copying(self, router: Callable[..., Routes]) -> Callable[..., Routes]:
        """`router`, which returns contiguous tables and knows nothing of `live`, followed by one copy kernel."""
        if self.live is None or not self.rows:
            return router

        def route_then_copy(*args: Any, **kwargs: Any) -> Routes:
            weights, ids = router(*args, **kwargs)
            topk = ids.shape[1]
            packed_strides = (0, 0) if self.packed is None else self.packed.stride()
            pdl = is_arch_support_pdl()
            _copy_dead_rows[(self.rows,)](
                weights, ids, self.packed, self.live, *packed_strides,
                self.stride, topk, triton.next_power_of_2(topk), pdl,
                num_warps=1, **({"launch_pdl": True} if pdl else {}),
            )  # fmt: skip
            return weights, ids

        return route_then_copy
