"""Stand-ins for SGLang's server utilities and, without a GPU, for what its router takes from CUDA."""

import importlib
import sys
from types import ModuleType

import torch
import triton.language as tl
from triton.language.extra import libdevice


def route_radix(
    scores: torch.Tensor, bias: torch.Tensor, topk: int, renormalize: bool, scale: float, scaled: bool, sorted: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the weights and ids of each row's best experts.

    Like the CUDA router, and unlike the Triton one, it lists them by id. `sorted` is only there to match its signature.
    """
    activated = scores.float().sigmoid()
    ids = (activated + bias).topk(topk).indices.sort().values
    weights = activated.gather(1, ids)
    if renormalize:
        weights /= weights.sum(1, keepdim=True)
    return weights * (scale if scaled else 1.0), ids.int()


for name in ("sglang.srt.utils", "sglang.srt.utils.common", "sglang.srt.utils.device"):
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(is_cuda=torch.cuda.is_available)

if not torch.cuda.is_available():
    # Triton's interpreter has no libdevice.
    vars(libdevice).update(exp=lambda x: tl.exp(x), sqrt=lambda x: tl.sqrt(x), log1p=lambda x: tl.log(1 + x))
    vars(importlib.import_module("sglang.kernels.ops.moe.moe_route_radix"))["route_radix"] = route_radix
