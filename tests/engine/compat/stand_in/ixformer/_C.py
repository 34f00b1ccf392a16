"""Stand-in for the native module. Each function is only its own name."""

from types import SimpleNamespace

_NAMES = """layernorm_forward conv2d_forward ixinfer_flash_attn_unpad_fwd vllm_rotary_embedding_neox
    rms_norm_forward rms_norm silu_and_mul"""
_functions = SimpleNamespace(**{name: name for name in _NAMES.split()})
