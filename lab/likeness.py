"""Turn vLLM 0.6.3 into an imitation of the vendor's build, which the lab calls the likeness.

It makes those of the vendor's changes that affect how a request is served.
"""

from __future__ import annotations

import re
import shutil
from pathlib import Path


def _operator(name: str, body: str) -> tuple[str, str]:
    """Return the edit that gives `body` to a function of _custom_ops.py which only calls a compiled operator."""
    return rf"torch\.ops\._C(?:_cache_ops)?\.{name}\([^)]*\)", body


_TANH_GELU = 'out.copy_(torch.nn.functional.gelu(x, approximate="tanh"))'
_V1 = "output, query, key_cache, value_cache, head_mapping, scale, block_tables, lengths, block_size, max_length"

_OPERATORS = [
    (r"(import torch\.library\n)", r"\1import ixformer.functions as ixf_F\n"),
    (r"if not current_platform\.is_tpu\(\):.*?    (supports_moe_ops = True)", r"\1"),
    (
        r"def paged_attention_v1\(.*?\n\n\n",
        f"def paged_attention_v1({_V1}, alibi_slopes=None, kv_cache_dtype=None):\n"
        f"    ixf_F.vllm_single_query_cached_kv_attention({_V1}, alibi_slopes)\n\n\n",
    ),
    _operator("paged_attention_v2", "raise NotImplementedError()"),
    _operator(
        "reshape_and_cache",
        "ixf_F.vllm_cache_ops_reshape_and_cache(key, value, key_cache, value_cache, slot_mapping.int())",
    ),
    _operator("silu_and_mul", "ixf_F.silu_and_mul(x, out)"),
    _operator("gelu_and_mul", "ixf_F.gelu_and_mul(x, out)"),
    *(_operator(name, _TANH_GELU) for name in ("gelu_fast", "gelu_new", "gelu_quick")),
    _operator("rms_norm", "ixf_F.rms_norm(input, weight, out, epsilon)"),
    _operator("fused_add_rms_norm", "ixf_F.fused_add_rms_norm(input, residual, weight, epsilon)"),
    _operator(
        "rotary_embedding", "ixf_F.vllm_rotary_embedding_neox(positions, query, key, head_size, cos_sin_cache, is_neox)"
    ),
    # The vendor's build calls these although ixformer doesn't have them, so they must fail here too.
    _operator("copy_blocks", "ixf_F.copy_blocks(key_caches, value_caches, block_mapping)"),
    _operator("swap_blocks", "ixf_F.swap_blocks(src, dst, block_mapping)"),
    _operator("gelu_tanh_and_mul", "ixf_F.gelu_tanh_and_mul(x, out)"),
]

# By file, a regular expression that matches once, and its replacement.
_EDITS = {
    # Operators
    "_custom_ops.py": _OPERATORS,
    "model_executor/layers/linear.py": [(r"import torch\.nn\.functional as F", "import ixformer.functions as F")],
    "model_executor/layers/vocab_parallel_embedding.py": [
        (r"(import torch\n)", r"\1import ixformer.functions as IXF\n"),
        (r"return F\.linear", "return IXF.linear"),
        (r"@torch\.jit\.script\n", ""),
    ],
    "model_executor/layers/layernorm.py": [(r"if torch\.compiler\.is_compiling\(\):.*?_is_compiled = True\n +", "")],
    "model_executor/layers/logits_processor.py": [
        (
            r"(logits = self\._get_logits\([^\n]*\n)",
            r"if len(hidden_states):\n                \1            else:\n"
            r"                logits = torch.empty(0, len(lm_head.weight)).to(hidden_states)\n",
        ),
    ],
    "model_executor/layers/rotary_embedding.py": [
        (
            r'(else rope_scaling\["rope_type"\]\n)',
            r'\1        scaling_type = scaling_type.replace("default", "mrope")\n',
        )
    ],
    "config.py": [(r'if rope_type == "mrope":', 'if rope_type in ("mrope", "default"):')],
    # Attention
    "triton_utils/importing.py": [(r"HAS_TRITON = find_spec[^\n]*", "HAS_TRITON = False")],
    "triton_utils/__init__.py": [(r"if HAS_TRITON:\n\n    (from .*?)    (from .*?)    (__all__)", r"\1\2\3")],
    "attention/selector.py": [(r"    if is_blocksparse:\n.*?return BlocksparseFlashAttentionBackend\n", "")],
    "attention/ops/paged_attn.py": [
        (r"(use_v1 = \(.*?\)\)\n)\n", r"\1        use_v1 = True\n"),
        (r"(ops\.paged_attention_v1\(.*?alibi_slopes,\n).*?( {12}\))", r"\1\2"),
    ],
    "attention/backends/xformers.py": [
        (r"from xformers import", "from ixformer.contrib.xformers import"),
        (r"from xformers\.ops", "from ixformer.contrib.xformers.ops"),
        (
            r"(self\.num_queries_per_kv = [^\n]*\n)",
            r"\1        self.head_mapping = torch.arange(num_heads).int() // self.num_queries_per_kv  \n",
        ),
        (r"(self\.kv_cache_dtype,\s+)self\.num_kv_heads,", r"\1self.head_mapping,"),
        (r"(original_query = query)\n.*?( {8}# Set attention bias)", r"\1 \n        \n\2"),
        (r"(attn_bias=attn_bias\[0\],\n)", r"\1                op=xops.fmha.flash.FwOp(),\n"),
        (r"\n\Z", ""),
    ],
    # Ranks
    "envs.py": [(r'("VLLM_WORKER_MULTIPROC_METHOD", )"fork"', r'\1"spawn"')],
    "distributed/parallel_state.py": [
        (r"(import supports_custom_op\n)", r"\1import ixformer.distributed as ixfd\n"),
        (r'(group_name = group_name or "anonymous")', r"use_pynccl = False\n        \1"),
        (
            r"torch\.distributed\.all_reduce\(input_, group=self\.device_group\)",
            "from ixformer.contrib.torch.extension.ixformer_torch import distributed as groups\n            "
            "ixfd.all_reduce(input_, group=groups.create_ixformer_group_from_pg(self.device_group), async_op=True)",
        ),
    ],
    # Platform and engine
    "platforms/__init__.py": [(r"(pynvml\.nvmlShutdown\(\)\nexcept Exception:\n    )pass", r"\1is_cuda = True")],
    "platforms/cuda.py": [
        (r"@with_nvml_context\n(def get_physical_device_capability[^\n]*\n).*?\n\n", r"\1    return 9, 0\n\n"),
        (r"(except ModuleNotFoundError:\n    )warn_if_different_devices\(\)", r"\1pass"),
        (r"return get_physical_device_total_memory\(physical_device_id\)", "return 32 << 30"),
    ],
    "engine/arg_utils.py": [
        (r"enforce_eager=self\.enforce_eager", "enforce_eager=True"),
        (r"disable_custom_all_reduce=self\.disable_custom_all_reduce", "disable_custom_all_reduce=True"),
    ],
    "worker/model_runner.py": [
        (r"torch\._dynamo\.config\.cache_size_limit.*?accumulated_cache_size_limit = 128\n", ""),
        (r"    @dump_input_when_exception[^\n]*\n", ""),
    ],
    "version.py": [(r"\A.*\Z", '__version__ = "0.6.3"\n__version_tuple__ = (0, 6, 3)\n')],
}


def derive(package: Path) -> None:
    """Change a copy of the release's `vllm` folder in place."""
    shutil.rmtree(package / "vllm_flash_attn")
    for name, edits in _EDITS.items():
        path = package / name
        text = path.read_text(encoding="utf-8")
        for pattern, replacement in edits:
            text, count = re.subn(pattern, replacement, text, flags=re.DOTALL)
            if count != 1:
                raise ValueError(f"{pattern!r} matches {path} {count} times")
        path.write_text(text, encoding="utf-8")
