"""Give the patched router to a site's adapter: its own code that caps how many draft tokens SGLang verifies.

Such an adapter imports this in place of its own module `router_live`.
"""

import inspect
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

ENABLED = os.environ.get("DSV41_ROUTER_LIVE", "").strip().lower() not in ("", "0", "off", "false")


def build(module: ModuleType) -> Callable[..., Any]:
    """Return the `moe_fused_gate` of `module`, which takes `live` and `live_stride`."""
    gate = getattr(module, "moe_fused_gate", None)
    if not callable(gate) or "live" not in inspect.signature(gate).parameters:
        raise RuntimeError(
            f"{module.__name__} has no moe_fused_gate that takes live=. Pass the module "
            "sglang.kernels.ops.moe.moe_fused_gate, from an install with the patch router_live."
        )
    return gate
