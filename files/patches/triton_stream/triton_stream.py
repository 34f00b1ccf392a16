"""`triton.runtime.jit.get_cuda_stream`, which torch 2.1's inductor imports and Triton 2.3.1 lacks."""

from types import ModuleType

from vllm.bi100_compat.guards import when_imported


def get_cuda_stream(device_index: int = 0) -> int:
    """Return the handle of the device's current stream, or 0 for the default stream where torch can't tell."""
    import torch

    raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return raw_stream(device_index) if raw_stream else 0


def _mend(jit: ModuleType) -> None:
    vars(jit).setdefault("get_cuda_stream", get_cuda_stream)


def install() -> None:
    when_imported("triton.runtime.jit", _mend)
