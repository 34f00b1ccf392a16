"""Count the bytes and the arithmetic of a call, and estimate its least time on a BI-V100.

Only PyTorch's own operations are seen, so this says nothing of Triton, of fused attention or of a site's .so file.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# The BI-V100's speeds, as its operators have published them. The second is for float16. No figure is known for float32,
# so the same one is used for that.
BYTES_A_SECOND = 584e9
FLOPS_A_SECOND = 32e12

PRODUCTS = {"mm", "bmm", "addmm", "addmm_", "baddbmm", "baddbmm_"}
NO_TRAFFIC = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view"}
# NOT_READING operations don't read their first argument. GATHERING ones read only as much of it as they return.
NOT_READING = {"copy_", "fill_", "zero_", "new_zeros", "new_ones", "new_full", "zeros_like", "full_like"}
GATHERING = {"index", "index_select", "gather"}


class Cost(TorchDispatchMode):
    """Counts the operations within `with Cost() as cost`.

    Each is taken to read its inputs and write its result once.
    """

    def __init__(self) -> None:
        super().__init__()
        self.operations: Counter[str] = Counter()
        self.bytes = 0
        self.flops = 0  # of matrix products
        self.least_ms = 0.0  # each operation takes as long as its bytes or its arithmetic, whichever is longer

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Keep a newer torch from importing its compiler to shield this class from it. Nothing is compiled here."""
        return False

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run one of PyTorch's operations, and count it."""
        kwargs = kwargs or {}
        # In inference mode, a composite operation isn't split up before it gets here. Split it, so that its parts are
        # counted.
        with self:
            result = function.decompose(*args, **kwargs)
        if result is not NotImplemented:
            return result
        result = function(*args, **kwargs)
        name = function.overloadpacket.__name__
        if not function.is_view and name not in NO_TRAFFIC:
            self._count(name, args, kwargs, result)
        return result

    def _count(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        """Add one operation's bytes, arithmetic and least time to the totals."""
        if name == "index_put_":
            moved = 2 * _bytes(args[2])
        elif name in GATHERING:
            moved = _bytes(args[1:]) + 2 * _bytes(result)
        elif name in NOT_READING or kwargs.get("beta") == 0:
            moved = _bytes(args[1:]) + _bytes(result)
        else:
            moved = _bytes(args) + _bytes(result)
        flops = 2 * result.numel() * args[-1].shape[-2] if name in PRODUCTS else 0
        self.operations[name] += 1
        self.bytes += moved
        self.flops += flops
        self.least_ms += 1000 * max(moved / BYTES_A_SECOND, flops / FLOPS_A_SECOND)


def _bytes(value: Any) -> int:
    """Return the bytes of the tensors in `value`. A dimension that `expand` made takes no memory, and isn't counted."""
    if isinstance(value, (list, tuple)):
        return sum(_bytes(item) for item in value)
    if not isinstance(value, torch.Tensor):
        return 0
    sizes = [size for size, stride in zip(value.shape, value.stride(), strict=True) if stride]
    return math.prod(sizes) * value.element_size()
