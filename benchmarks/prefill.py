"""Time, error and scratch memory of every prefill kernel, as the tables of docs/prefill.md.

Run it on a patched node that isn't serving, with the engine's interpreter and environment:

    python3 benchmarks/prefill.py
"""

from __future__ import annotations

import argparse
import json
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import prefill_baselines as baselines
import torch
from vllm.bi100_prefill import settings
from vllm.bi100_prefill.batch import Batch, Geometry, OverBudget
from vllm.bi100_prefill.card import identify
from vllm.bi100_prefill.catalog import SAFE, Kernel, candidates
from vllm.bi100_prefill.choice import Verdict
from vllm.bi100_prefill.dispatch import Dispatcher
from vllm.bi100_prefill.runtime import Runtime
from vllm.bi100_prefill.synthetic import make_batch, reference
from vllm.bi100_prefill.trial import judge

Run = Callable[[Batch], torch.Tensor]
Row = dict[str, Any]

DEVICE = torch.device("cuda")
GEOMETRIES = (Geometry(4, 1, 256, torch.float16, 16), Geometry(8, 2, 128, torch.float16, 16))
# Sequences, and the new and cached tokens of each.
SHAPES = ((1, 512, 8192), (1, 4096, 0), (1, 4096, 28672), (1, 4096, 98304), (1, 16, 65536), (16, 128, 2048))
LARGEST = ((1, 4096, 180000), (1, 8192, 253952), (1, 16, 262128))
NAMES = {"safe": "Safe", "fused": "Fused", "release": "Release", "paged": "Paged"}
# A kernel, and the columns whose best time it is compared with.
COMPARISONS = {"Safe": ["Tiled"], "Fused": ["SDPA"], "Paged": ["Release", "SDPA"]}
SAMPLED_TOKENS = 64
ROUNDS = 21


def probe(geometry: Geometry, risky: bool) -> dict[Kernel, Verdict]:
    """The kernels that the probe finds right."""
    began, verdicts = time.monotonic(), {}
    for kernel in candidates(geometry):
        if risky or kernel.family == "torch":
            verdicts[kernel] = judge(kernel, geometry, DEVICE, lambda event: None)
            print(f"{kernel.name}: {verdicts[kernel]} {verdicts[kernel].timings}")
    print(f"Probed {geometry} in {time.monotonic() - began:.0f} s\n")
    return {kernel: found for kernel, found in verdicts.items() if found.verdict == "ok"}


def contestants(verdicts: dict[Kernel, Verdict], batch: Batch, risky: bool) -> dict[str, list[Run]]:
    """Our kernel gets the tiles that the dispatcher would pick. The release's gets its best on each shape."""
    runs: dict[str, list[Run]] = {"Tiled": [baselines.tiled], "SDPA": [baselines.sdpa] if risky else []}
    for module, name in NAMES.items():
        variants = [kernel for kernel in verdicts if kernel.module == module]
        variants.sort(key=lambda kernel: verdicts[kernel].timings.get(batch.lengths.shape_class, math.inf))
        runs[name] = [kernel.run for kernel in (variants if module == "release" else variants[:1])]
    return {name: variants for name, variants in runs.items() if variants}


def milliseconds(runs: dict[str, list[Run]], batch: Batch) -> dict[str, float]:
    """Wall time, the host's share included. Kernels take turns, so that a busy moment on the host hits them all."""
    times: dict[Run, list[float]] = {run: [] for variants in runs.values() for run in variants}
    for _ in range(ROUNDS):
        for run, samples in times.items():
            if len(samples) < 5 or sum(samples) < 300:
                run(batch)  # warms up, as the layer before does in a model
                torch.cuda.synchronize()
                began = time.perf_counter()
                run(batch)
                torch.cuda.synchronize()
                samples.append((time.perf_counter() - began) * 1e3)
    return {name: min(statistics.median(times[run]) for run in variants) for name, variants in runs.items()}


def errors(runs: dict[str, list[Run]], batch: Batch) -> dict[str, float]:
    rows = torch.linspace(0, len(batch.query) - 1, min(SAMPLED_TOKENS, len(batch.query))).long().tolist()
    expected = reference(batch, rows)
    return {
        name: ((run(batch)[rows].cpu().double() - expected).norm() / expected.norm()).item()
        for name, (run, *_) in runs.items()
    }


def scratch_mib(run: Run, batch: Batch) -> float:
    torch.cuda.reset_peak_memory_stats()
    try:
        _output = run(batch)
    except OverBudget:
        return math.nan
    return (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 2**20


def measure(geometry: Geometry, risky: bool) -> Iterable[Row]:
    verdicts = probe(geometry, risky)
    for count, query, context in SHAPES + LARGEST:
        shape = [(query, context)] * count
        batch = make_batch(geometry, shape, DEVICE)
        runs = contestants(verdicts, batch, risky)
        row: Row = {"heads": "{} / {} / {}".format(*geometry), "shape": f"{count} x {query:,} + {context:,}"}
        row["scratch"] = {name: scratch_mib(runs[name][0], batch) for name in COMPARISONS if name in runs}
        if (count, query, context) in SHAPES:
            row["ms"] = milliseconds(runs, batch)
            row["error"] = errors(runs, batch)
            row["sharp_error"] = errors(runs, make_batch(geometry, shape, DEVICE, sharpness=8))
        yield row


def dispatch_microseconds() -> tuple[float, float]:
    """Around a kernel that does nothing, in the first layer of a step and in a later one."""
    batch = make_batch(GEOMETRIES[0], [(16, 64)], DEVICE)
    first, later = [], []
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(vars(SAFE), run=lambda batch: batch.query):
        Path(folder, "evidence").mkdir()
        forward = Dispatcher(Runtime("benchmark", Path(folder))).forward_prefix
        for _ in range(500):
            step = (*batch[:3], "auto", *batch[3:8], batch.context_lens[:], 16, None, None, 1.0, 1.0)
            began = time.perf_counter()
            forward(*step)
            middle = time.perf_counter()
            forward(*step)
            later.append(time.perf_counter() - middle)
            first.append(middle - began)
    return statistics.median(first) * 1e6, statistics.median(later) * 1e6


def print_table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    print("".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *lines)))


def report(rows: list[Row]) -> None:
    timed = [row for row in rows if "ms" in row]
    names = [name for name in ("Tiled", "SDPA", *NAMES.values()) if all(name in row["ms"] for row in timed)]
    print_table(
        ["Heads / KV heads / size", "Sequences x new + cached", *names],
        ([row["heads"], row["shape"], *(f"{row['ms'][name]:.3g}" for name in names)] for row in timed),
    )
    speedups = []
    for name, rivals in COMPARISONS.items():
        if {name, *rivals} <= set(names):
            ratios = [min(row["ms"][rival] for rival in rivals) / row["ms"][name] for row in timed]
            speedups.append(
                [name, " or ".join(rivals), f"{statistics.geometric_mean(ratios):.2f}", f"{min(ratios):.2f}"]
            )
    print_table(["Kernel", "Against", "Geometric mean", "Worst shape"], speedups)

    def worst(name: str, kind: str) -> str:
        text = f"{max(row[kind][name] for row in timed):.1e}"
        if "Release" in names:
            text += f" ({max(row[kind][name] / row[kind]['Release'] for row in timed):.2f})"
        return text

    print_table(
        ["Kernel", "Worst error (times the release's)", "With queries scaled by 8"],
        ([name, worst(name, "error"), worst(name, "sharp_error")] for name in names),
    )
    bounded = [name for name in COMPARISONS if name in names]
    print_table(
        ["Heads / KV heads / size", f"Scratch in MiB, of {settings.SCRATCH_MIB}", *bounded],
        (
            [
                row["heads"],
                row["shape"],
                *(f"{row['scratch'][name]:.0f}".replace("nan", "declines") for name in bounded),
            ]
            for row in rows
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--risky", action="store_true", help="launch Triton and fused attention on a BI-V100 too")
    parser.add_argument("--json", type=Path, help="also save the figures, for prefill_plot.py")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    card = identify(DEVICE)
    risky = options.risky or not card.wedges
    print(f"{card.name}, driver {card.driver}, torch {torch.__version__}\n")
    if not risky:
        print("Triton and fused attention may hang this card until a reboot, so they run only with --risky.\n")
    with torch.inference_mode():
        rows = [row for geometry in GEOMETRIES for row in measure(geometry, risky)]
        report(rows)
        first, later = dispatch_microseconds()
    print(f"Dispatch and evidence: {first:.1f} us in a step's first layer, {later:.1f} us in each other layer")
    if options.json:
        options.json.write_text(json.dumps({"card": card.name, "rows": rows}))


if __name__ == "__main__":
    main()
