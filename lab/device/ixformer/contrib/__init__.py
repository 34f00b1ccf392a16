"""ixformer carries its own xformers."""

import sys

import xformers.ops.fmha.attn_bias  # noqa: F401

for _name in ("xformers", "xformers.ops", "xformers.ops.fmha", "xformers.ops.fmha.attn_bias"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[_name]
