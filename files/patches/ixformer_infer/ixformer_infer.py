"""`ixformer._C.infer`, which SDK 0.6.0 calls, built from `_C._functions`, which is all that CoreX 3.2.3 has."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from vllm.bi100_compat.guards import logged_failure, when_imported

if TYPE_CHECKING:
    from torch import Tensor

SITE_SCRIPT = "vllm.patch_ixformer_infer"
ACTIVATIONS = {-1: None, 3: "gelu", 4: "relu", 12: "silu"}
RENAMED = {
    "layer_norm": "layernorm_forward",
    "conv": "conv2d_forward",
    "ixinfer_flash_attn_unpad": "ixinfer_flash_attn_unpad_fwd",
    "vllm_rotary_embedding": "vllm_rotary_embedding_neox",
}


def linear(
    input: Tensor,
    weight: Tensor,
    act_type: int = -1,
    bias: Tensor | None = None,
    output: Tensor | None = None,
    persistent: bool = False,
) -> Tensor:
    """Return the linear layer's output, after the activation that `act_type` names.

    `persistent` chooses among the SDK's kernels, and doesn't change the result.
    """
    from torch.nn import functional

    if act_type not in ACTIVATIONS:
        raise ValueError(f"linear: unknown act_type {act_type!r}; use -1 (none), 3 (GELU), 4 (ReLU) or 12 (SiLU)")
    result = functional.linear(input, weight, bias)
    if activation := ACTIVATIONS[act_type]:
        result = getattr(functional, activation)(result)
    return result if output is None else output.copy_(result)


def linear_ex(input: Tensor, weight: Tensor, bias: Tensor | None = None, output: Tensor | None = None) -> Tensor:
    return linear(input, weight, bias=bias, output=output)


def mixed_type_linear(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, output: Tensor | None = None
) -> Tensor:
    return linear_ex(input.to(weight.dtype), weight, bias, output)


def _build(name: str, functions: object) -> ModuleType:
    """Return a module with our linear functions, which looks up any other name in the native `functions`."""
    infer = ModuleType(name, __doc__)

    def look_up(wanted: str) -> Any:
        if wanted.startswith("__"):  # such as __file__, which would make this pass for the native module
            raise AttributeError(wanted)
        candidates = [RENAMED[wanted]] if wanted in RENAMED else [f"{wanted}_forward", wanted]
        for candidate in candidates:
            if hasattr(functions, candidate):
                return vars(infer).setdefault(wanted, getattr(functions, candidate))
        raise AttributeError(f"{name} has no {wanted}: ixformer._C._functions has no {' or '.join(candidates)}")

    vars(infer).update(linear=linear, linear_ex=linear_ex, mixed_type_linear=mixed_type_linear, __getattr__=look_up)
    return infer


def _mend(native: Any) -> None:
    """Give `ixformer._C` an `infer` module, unless it has one."""
    if hasattr(native, "_functions") and not hasattr(native, "infer"):
        name = "ixformer._C.infer"
        native.infer = _build(name, native._functions)
        sys.modules[name] = native.infer


def install() -> None:
    """Run the site's own script for this if it has one, and then add `infer` if that is still missing."""
    if find_spec(SITE_SCRIPT) and ("ixformer" in sys.modules or find_spec("ixformer")):
        with logged_failure("the site's vllm/patch_ixformer_infer.py"):
            if not hasattr(import_module("ixformer._C"), "infer"):
                import_module(SITE_SCRIPT)
    when_imported("ixformer._C", _mend)
