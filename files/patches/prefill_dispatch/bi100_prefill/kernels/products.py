"""What the kernels made of 16-bit matrix products share."""

from __future__ import annotations

import torch


class SumsInFloat32:
    """Within this context, PyTorch adds the parts of a 16-bit matrix product in float32.

    Otherwise a product that is split over the card may add them in 16 bits, which loses digits or overflows.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self._flag = f"allow_{'fp16' if dtype == torch.float16 else 'bf16'}_reduced_precision_reduction"

    def __enter__(self) -> None:
        self._before = getattr(torch.backends.cuda.matmul, self._flag)
        setattr(torch.backends.cuda.matmul, self._flag, False)

    def __exit__(self, *_error: object) -> None:
        setattr(torch.backends.cuda.matmul, self._flag, self._before)
