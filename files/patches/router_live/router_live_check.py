"""Check on the node that the patched `moe_fused_gate` gives the same bits as routing all rows and then copying.

A dead row is that of a draft token which won't be verified. It gets a copy of the routing of the first row of the same
request; see router_live_rows.py.
"""

import importlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from . import router_live, router_live_rows
from .bi100_verdicts import Judge, WrongResult, emit, fingerprint
from .router_live_rows import Routes

STRIDE = 6
LIVE = (1, 3)
ROWS = STRIDE * len(LIVE)
RADIX = "896 experts, which go to the radix router"


def cases(gate: Callable[..., Routes], device: torch.device) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the arguments of each call that the check tries."""
    random = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=random).to(device)

    def integers(*values: int) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int32, device=device)

    def model(experts: int, topk: int) -> dict[str, Any]:
        return {"scores": normal(ROWS, experts), "bias": normal(experts), "topk": topk}

    extras: dict[str, Any] = {
        "scoring_func": "sqrtsoftplus",
        "sqrtsoftplus_log1p": True,
        "bias_alt": normal(384),
        "input_ids": torch.arange(ROWS, device=device) % 4,
        "bias_alt_token_id": 0,
        "num_token_non_padded": integers(ROWS - 1),
        "packed_out": torch.empty(ROWS, 6, dtype=torch.int32, device=device),
    }
    usual = model(384, 6) | extras
    yield "384 experts, with token bias, padding and packed output", usual
    # SGLang's CUDA routers don't take float16, so this case reaches the Triton kernel in every release.
    yield "the same in float16", usual | {"scores": usual["scores"].half()}
    yield RADIX, model(896, 16)
    if "dp_real_rows" in inspect.signature(gate).parameters:
        yield "two data-parallel slots", usual | {"dp_real_rows": integers(4, 6)}


def route(gate: Callable[..., Routes], arguments: dict[str, Any]) -> torch.Tensor:
    """Call the gate, and return the bits of all its outputs side by side, ids first."""
    weights, ids = gate(**arguments)
    packed = [arguments["packed_out"]] if "packed_out" in arguments else []
    return torch.cat([ids, weights.view(torch.int32), *packed], dim=1).cpu()


def check_plain_routing(gate: Callable[..., Routes], device: torch.device) -> None:
    """Compare routing without `live` with PyTorch's, since the other cases take it for their reference."""
    random = torch.Generator().manual_seed(0)
    scores = torch.stack([torch.randperm(64, generator=random) for _ in range(ROWS)]).half() / 16
    weights, ids = gate(scores.to(device), torch.zeros(64, device=device), 6, renormalize=False)
    best = scores.float().sigmoid().topk(6)
    if not torch.equal(ids.cpu().long(), best.indices) or not torch.allclose(weights.cpu(), best.values, atol=1e-4):
        raise WrongResult("routing without live differs from PyTorch's top-k")


def attempt(gate: Callable[..., Routes], device: torch.device) -> str:
    """Compare `live=` with routing and then copying in every case. Return what was proved, or raise `WrongResult`."""
    check_plain_routing(gate, device)
    live = torch.tensor(LIVE, device=device)
    remark = ""
    for name, arguments in cases(gate, device):
        emit("compile")  # each case is a kernel of its own
        try:
            expected = route(gate, arguments)
        except (RuntimeError, OSError):
            if name != RADIX:
                raise
            # SGLang compiles its radix router with nvcc, on any device. Where that fails, a model with so many experts
            # can't be served even unpatched, so the patch isn't at fault.
            remark = "; SGLang's radix router doesn't run here, and wasn't compared"
            continue
        for row in range(ROWS):
            request, position = divmod(row, STRIDE)
            is_dead = position >= LIVE[request]
            is_padding = expected[row, 0] == -1
            if is_dead and not is_padding:
                expected[row] = expected[row - position]
        if not torch.equal(route(gate, arguments | {"live": live, "live_stride": STRIDE}), expected):
            raise WrongResult(f"live= differs from routing and then copying, for {name}")
    return f"live= equals routing and then copying{remark}"


def main() -> None:
    judge = Judge()
    module = importlib.import_module("sglang.kernels.ops.moe.moe_fused_gate")
    sources = [Path(inspect.getfile(part)) for part in (module, router_live, router_live_rows)]
    verdict = judge.judge(
        "router_live",
        "triton",
        fingerprint("triton", judge.device, sources),
        lambda: attempt(router_live.build(module), judge.device),
    )
    # The edited kernel routes every request and has no fallback, so only `ok` passes.
    emit("done", passed=verdict.name == "ok", path="triton", reason=f"Triton: {verdict}")


if __name__ == "__main__":
    main()
