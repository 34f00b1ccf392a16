"""FlashInfer's plan(), stock against patched, on a CUDA GPU: python -m benchmarks.flashinfer_plan [VERSION]"""

import argparse
import functools
import importlib
import statistics
import time
import types
from collections.abc import Callable
from typing import Any

import torch

from tests.kernels import trees

HEADS = 24
ROWS = 100
COLUMNS = 500
TOKENS = 75_600
DENSITY = 0.3
HEAD_SIZE = 128


def measure(call: Callable[[], object]) -> tuple[float, float]:
    """Return a call's median wall time in ms, the device's work included, and its peak device memory in MiB."""
    times = []
    for _ in range(60):
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[10:]) * 1e3, (torch.cuda.max_memory_allocated() - before) / 2**20


def block_sizes(blocks: int) -> torch.Tensor:
    """Return the sizes of so many blocks for each head, whose tokens are cut at random places."""
    cuts = torch.stack([torch.randperm(TOKENS - 1)[: blocks - 1].sort().values + 1 for _ in range(HEADS)])
    return cuts.diff(prepend=torch.zeros(HEADS, 1), append=torch.full((HEADS, 1), TOKENS)).int().cuda()


def stock_expansion(stock: types.ModuleType) -> Callable[..., Any]:
    """Return the function that expands a mask in the unpatched release, where it is nested in plan()."""
    constants = stock.VariableBlockSparseAttentionWrapper.plan.__code__.co_consts
    (code,) = (item for item in constants if getattr(item, "co_name", "") == "_block_mask_map_to_expanded_indices")
    return types.FunctionType(code, vars(stock))


def compare(version: str) -> None:
    """Print the times of the unpatched and the patched release, and check that their results are equal."""
    stock = trees.stock("flashinfer-python", version, "flashinfer.sparse")
    sparse = importlib.import_module("flashinfer.sparse")
    patch = importlib.import_module("flashinfer.sparse_patch")
    indices = importlib.import_module("flashinfer.sparse_indices")
    torch.manual_seed(0)
    mask = torch.rand(HEADS, ROWS, COLUMNS, device="cuda") < DENSITY
    row_sizes = block_sizes(ROWS)
    sizes = block_sizes(COLUMNS)
    expand = stock_expansion(stock)
    expansions = {
        "stock": expand,
        "Triton": patch.expand,
        "PyTorch": functools.partial(indices.expand_with, indices.write_with_torch),
    }

    def expand_and_copy(name: str) -> None:
        indptr, tokens = expansions[name](mask, sizes)
        indptr.to("cpu", non_blocking=True)
        if name == "stock":
            tokens.to("cpu", non_blocking=True)

    expected = expand(mask, sizes)
    print(f"flashinfer-python {version}, {torch.cuda.get_device_name()}, {len(expected[1]):,} indices")
    results = {name: measure(functools.partial(expand_and_copy, name)) for name in expansions}
    for name, (ms, mib) in results.items():
        assert all(map(torch.equal, expansions[name](mask, sizes), expected)), f"{name} gave other indices"
        stock_ms, stock_mib = results["stock"]
        faster = stock_ms / ms
        share = mib / stock_mib
        print(f"expansion and copy, {name:8} {ms:7.3f} ms ({faster:4.1f}x) {mib:6.0f} MiB ({share:.2f})")
    assert not any(patch._fallback_reasons.values()), patch._fallback_reasons

    workspace = torch.empty(2**30, dtype=torch.uint8, device="cuda")
    qkv = torch.randn(3, HEADS, TOKENS, HEAD_SIZE, dtype=torch.float16, device="cuda")
    for backend in ("fa2", "fa3"):
        outputs = []
        for name, module in (("stock", stock), ("patched", sparse)):
            wrapper = module.VariableBlockSparseAttentionWrapper(workspace, backend=backend)
            with patch.flashinfer_patch_enabled():
                ms, _ = measure(functools.partial(wrapper.plan, mask, row_sizes, sizes, HEADS, HEADS, HEAD_SIZE))
            print(f"plan(), {backend}, {name:8} {ms:7.3f} ms")
            outputs.append(wrapper.run(*qkv))
        assert torch.equal(*outputs) and outputs[0].any(), "run() gave another output"
        print(f"run(), {backend}: bit-identical")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", nargs="?", default="0.6.18")
    version = parser.parse_args().version
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a CUDA GPU")
    with trees.patched("flashinfer-python", version):
        compare(version)
