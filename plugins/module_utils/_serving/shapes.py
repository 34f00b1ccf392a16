"""The shapes that one rank's attention sees, from the model's config.json and the server's flags."""

from __future__ import annotations

import json
import os
from typing import Any, Mapping

from .._base.errors import Refusal
from .._base.machine import Machine
from .flags import Flags
from .launch import Launch

KEYS = (
    *("heads", "kv_heads", "head_size", "dtype", "block_size", "kv_cache_dtype", "sliding_window"),
    *("max_batched_tokens", "max_model_len"),
)
_DTYPES = {"half": "float16", "float": "float32", "float16": "float16", "bfloat16": "bfloat16", "float32": "float32"}


def _read(machine: Machine, path: str) -> bytes:
    file = machine.read([path])[path]
    return file.data if file else b""


def read_config(machine: Machine, launch: Launch, flags: Flags) -> dict[str, Any]:
    """From the model's folder, or from Hugging Face's cache where the model is given by name."""
    name = flags.model()
    path = os.path.join(launch.dir, name, "config.json")
    data = _read(machine, path) if name else b""
    if name and not data:
        env = machine.environment(launch.context())
        home = env.get("HF_HOME") or f"{env.get('HOME')}/.cache/huggingface"
        cache = f"{env.get('HF_HUB_CACHE') or f'{home}/hub'}/models--{name.replace('/', '--')}"
        revision = flags.get("--revision") or "main"
        revision = _read(machine, f"{cache}/refs/{revision}").decode().strip() or revision
        data = _read(machine, f"{cache}/snapshots/{revision}/config.json")
    try:
        config = dict(json.loads(data or b"{}"))
    except (ValueError, TypeError) as error:
        raise Refusal(f"The config.json of {name} is not a JSON object: {error}.") from None
    return {**config, **config.get("text_config", {})}


def shapes(config: Mapping[str, Any], flags: Flags, overrides: Mapping[str, Any]) -> dict[str, Any]:
    for key in overrides.keys() - set(KEYS):
        raise Refusal(f"bi100_model has an unknown key `{key}`. The choices are: {', '.join(KEYS)}.")
    parallel = flags.number("--tensor-parallel-size", 1)
    heads = config.get("num_attention_heads") or config.get("n_head") or 0
    dtype = flags.get("--dtype") or "auto"
    if dtype == "auto":  # vLLM serves a float32 checkpoint in float16
        dtype = "bfloat16" if (config.get("torch_dtype") or config.get("dtype")) == "bfloat16" else "float16"
    length = flags.number("--max-model-len", config.get("max_position_embeddings", 2048))
    windowed = config.get("use_sliding_window", True) and flags.get("--disable-sliding-window") is None
    found: dict[str, Any] = {
        "heads": heads // parallel,
        "kv_heads": heads and max(1, (config.get("num_key_value_heads") or heads) // parallel),
        "head_size": config.get("head_dim") or (heads and config.get("hidden_size", config.get("n_embd", 0)) // heads),
        "dtype": dtype,
        "block_size": flags.number("--block-size", 16),
        "kv_cache_dtype": flags.get("--kv-cache-dtype") or "auto",
        "sliding_window": config.get("sliding_window") if windowed else None,
        "max_batched_tokens": flags.batched_tokens(length),
        "max_model_len": length,
        **{key: int(value) if str(value).isdecimal() else value for key, value in overrides.items()},
    }
    if not all(isinstance(found[key], int) and found[key] > 0 for key in ("heads", "kv_heads", "head_size")):
        raise Refusal(
            f"Found no config.json with the attention's shape for the model `{flags.model()}`. "
            "Check --model in bi100_service_command, or give heads, kv_heads and head_size in bi100_model."
        )
    if found["dtype"] not in _DTYPES:
        raise Refusal(f"The dtype `{found['dtype']}` is unknown. The choices are: {', '.join(_DTYPES)}.")
    return {**found, "dtype": _DTYPES[found["dtype"]]}
