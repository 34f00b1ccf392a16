"""SGLang's router and a copy against live=, on a CUDA GPU: python -m benchmarks.sglang_router [VERSION]"""

import argparse
import functools
import importlib
import statistics
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from tests.kernels import trees

EXPERTS = 384
TOPK = 6
STRIDE = 6
LAYERS = 40
ROWS = (6, 12, 24, 48, 96, 192, 384)


def microseconds(call: Callable[[], object]) -> float:
    """Return the median time of a call, in a CUDA graph of one call a layer, as decoding runs it."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(LAYERS):
            call()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(201)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(map(torch.cuda.Event.elapsed_time, events, events[1:])) * 1e3 / LAYERS


def launches(call: Callable[[], object]) -> int:
    """Return how many kernels a call launches."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    return sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events())


def candidates(gate: Any, stock: Any, rows: int) -> dict[str, Callable[[], Any]]:
    """Return each way to route a random batch of so many rows, by name."""
    scores = torch.randn(rows, EXPERTS, device="cuda")
    bias = torch.randn(EXPERTS, device="cuda") / 8
    live = torch.randint(1, STRIDE + 1, (64,), device="cuda")
    route = functools.partial(stock.moe_fused_gate, scores, bias, TOPK, "sqrtsoftplus", sqrtsoftplus_log1p=True)
    patched = functools.partial(gate.moe_fused_gate, *route.args, **route.keywords, live=live)

    def without_warp() -> Any:
        with mock.patch.object(gate.moe_route_warp, "covered", return_value=False):
            return patched()

    calls = {"stock": route, "stock + copy": gate.LiveRows(scores, live, STRIDE, None).copying(route), "live=": patched}
    if hasattr(gate, "moe_route_warp"):
        calls["live= in Triton"] = without_warp
    return calls


def compare(version: str) -> None:
    """Print the time of each way to route, and check that `live=` equals routing and then copying."""
    gate = importlib.import_module(trees.GATE)
    stock = trees.stock("sglang", version, trees.GATE)
    torch.manual_seed(0)
    print(f"sglang {version}, {torch.cuda.get_device_name()}, {EXPERTS} experts, top {TOPK}, µs a call")
    for rows in ROWS:
        calls = candidates(gate, stock, rows)
        routes = {name: call() for name, call in calls.items()}
        same = {name: all(map(torch.equal, routes[name], routes["stock + copy"])) for name in calls if "live" in name}
        assert same["live="], "live= differs from routing and then copying"
        print(f"{rows:3} rows:", ", ".join(f"{name} {microseconds(call):.2f}" for name, call in calls.items()))
    print("launches:", {name: launches(call) for name, call in calls.items()})
    print(f"bit-identical to stock + copy at {rows} rows:", same)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", nargs="?", default="1.0.1")
    version = parser.parse_args().version
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a CUDA GPU")
    with trees.patched("sglang", version):
        compare(version)
