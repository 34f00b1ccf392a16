"""Stand-ins, seen by `flashinfer.sparse` alone, for the two things that its `plan()` can't do without a GPU."""

import importlib
from types import SimpleNamespace
from typing import Any

import torch


class TorchWithoutGpu:
    cuda = SimpleNamespace(synchronize=lambda: None)

    def empty(self, *args: Any, pin_memory: bool = False, **kwargs: Any) -> torch.Tensor:
        return torch.empty(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


if not torch.cuda.is_available():
    vars(importlib.import_module("flashinfer.sparse"))["torch"] = TorchWithoutGpu()
