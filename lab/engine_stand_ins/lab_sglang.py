"""Lets PyPI's wheel of SGLang serve on the CPU, without its package of compiled kernels."""

import importlib
import multiprocessing
import os
from types import SimpleNamespace
from typing import Any

import lab_imports

INTERPRETED_TOKENS = 2


def seeded_hashes(seeds: Any, positions: Any, columns: Any) -> Any:
    """Stand in for the MurmurHash kernel, from which SGLang takes the random numbers of a request with a seed."""
    torch = importlib.import_module("torch")
    rows = []
    for key in zip(seeds.tolist(), positions.tolist(), strict=True):
        random = torch.Generator().manual_seed(hash(key) % 2**31)
        rows.append(torch.randint(2**32, columns.shape, generator=random))
    return torch.stack(rows)


def adjust_torch(torch: Any) -> None:
    torch.ops.sgl_kernel.murmur_hash32_cpu = SimpleNamespace(default=seeded_hashes)


def adjust_libdevice(libdevice: Any) -> None:
    """Give Triton's interpreter the functions of libdevice that the router's kernel calls."""
    if os.environ.get("TRITON_INTERPRET"):
        tl = importlib.import_module("triton.language")
        vars(libdevice).update(exp=lambda x: tl.exp(x), sqrt=lambda x: tl.sqrt(x), log1p=lambda x: tl.log(1 + x))


def adjust_router(topk: Any) -> None:
    """Make SGLang route a decode's few tokens to experts with its Triton kernel, as it does on a card.

    Prefills keep the PyTorch router, since Triton's interpreter is too slow for them.
    """
    if not os.environ.get("TRITON_INTERPRET"):
        return
    select_experts = topk.select_experts

    def select_as_on_a_card(hidden_states: Any, router_logits: Any, topk_config: Any, **options: Any) -> Any:
        topk_config.torch_native = len(hidden_states) > INTERPRETED_TOKENS
        return select_experts(hidden_states, router_logits, topk_config, **options)

    topk._is_cpu = False
    topk.select_experts = select_as_on_a_card


def adjust_engine(_: object) -> None:
    """Have the workers forked, since a spawned one would import everything again."""
    multiprocessing.set_start_method("fork", force=True)
    vars(multiprocessing)["set_start_method"] = lambda *_, **__: None


lab_imports.install(
    {
        "torch": adjust_torch,
        "triton.language.extra.libdevice": adjust_libdevice,
        "sglang.srt.layers.moe.topk": adjust_router,
        "sglang.srt.entrypoints.engine": adjust_engine,
    },
    hollow=["sgl_kernel"],
)
