"""Install the virtual device: the stand-ins of lab/device, with which vLLM's GPU code runs without a BI-V100."""

from __future__ import annotations

import shutil
from pathlib import Path

# The longest sequence that the stand-in for ixformer decodes. The gate of a rollout's first node sends a longer one, so
# the limit is low on a CPU, to keep that quick.
DECODE_LIMITS = {"cpu": 320, "cuda": 32768}


def install(site: Path, device: str = "cpu", decode_limit: int | None = None) -> dict[str, str]:
    """Add the device and its stand-ins beside the vLLM in `site`, and return the environment that runs it."""
    source = Path(__file__).with_name("device")
    shutil.copytree(source, site, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    cpu_only = {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    return {
        "PYTHONPATH": str(site),
        "BI100_LAB_DEVICE": device,
        "BI100_LAB_DECODE_LIMIT": str(decode_limit or DECODE_LIMITS[device]),
        **cpu_only,
        "VLLM_ATTENTION_BACKEND": "XFORMERS",
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
        "VLLM_ENGINE_ITERATION_TIMEOUT_S": "3600",
        "OMP_NUM_THREADS": "1",
        # Nothing leaves the machine. Without its own address, vLLM opens a socket toward a public one to learn it.
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
    }
