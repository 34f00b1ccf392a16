"""ixformer's all-reduce, over torch's."""

from typing import Any as _Any

import torch.distributed as _torch

_distributed = None  # the native module, which the vendor's vLLM imports and never calls


def all_reduce(tensor: _Any, op: _Any = _torch.ReduceOp.SUM, group: _Any = None, async_op: bool = False) -> None:
    """Reduce the tensor in place, and wait for that even with `async_op`.

    The vendor's vLLM passes `async_op` and never waits, since on the card later work is queued behind the reduction.
    """
    _torch.all_reduce(tensor, op, group)
