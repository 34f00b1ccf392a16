"""Lets PyPI's wheel of vLLM, which is built for CUDA, serve on the CPU."""

import importlib
import os
import sys
from typing import Any

import lab_imports


def adjust_platform(module: Any) -> None:
    """Make vLLM's CPU platform do without its compiled kernels, and fork its worker."""
    platform = module.CpuPlatform
    # Claim not to be x86, since only then does vLLM pick the model runner that works without triton-cpu.
    module.Platform.get_cpu_architecture = classmethod(lambda cls: module.CpuArchEnum.OTHER)
    platform.import_kernels = classmethod(lambda cls: None)
    importlib.import_module("torch").ops._C.init_cpu_memory_env = lambda nodes: None
    configure = platform.check_and_update_config

    def configure_as_on_a_card(config: Any) -> None:
        configure(config)
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"  # a spawned worker would import everything again

    platform.check_and_update_config = staticmethod(configure_as_on_a_card)


def adjust_operators(module: Any) -> None:
    """Put our stand-ins in place of the compiled CPU operators."""
    stand_ins = importlib.import_module("lab_vllm_operators")
    for name, function in vars(stand_ins).items():
        if name.startswith("cpu_") or name.endswith("_cpu"):
            setattr(module, name, function)


def adjust_registry(module: Any) -> None:
    """Inspect a model's class in this process. vLLM starts another to keep CUDA out, which imports everything again."""
    module._run_in_subprocess = lambda function: function()


# Hide Triton. vLLM's CPU runner would launch kernels with any Triton that it finds, but only triton-cpu can run them.
sys.modules["triton"] = None  # type: ignore[assignment]
lab_imports.install(
    {
        "vllm.platforms.cpu": adjust_platform,
        "vllm._cpu_ops": adjust_operators,
        "vllm.model_executor.models.registry": adjust_registry,
    }
)
