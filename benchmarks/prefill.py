"""Time, error and scratch memory of every prefill and decode kernel, as the tables of docs/benchmarks.md.

Run it on a patched node that isn't serving, with the engine's interpreter and environment:

    NVIDIA_TF32_OVERRIDE=0 python3 benchmarks/prefill.py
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
from vllm.bi100_prefill import settings, shapes
from vllm.bi100_prefill.batch import Batch, Geometry, Lengths, OverBudget, Step
from vllm.bi100_prefill.card import identify
from vllm.bi100_prefill.catalog import RELEASE, SAFE, Kernel, candidates, decode_candidates
from vllm.bi100_prefill.choice import RISKY_FAMILIES, Verdict, choose, ruled_out
from vllm.bi100_prefill.dispatch import Dispatcher
from vllm.bi100_prefill.runtime import Runtime
from vllm.bi100_prefill.synthetic import make_batch, make_step, reference
from vllm.bi100_prefill.trial import Trial, judge

Run = Callable[[Any], torch.Tensor]
Row = dict[str, Any]
Size = tuple[int, int, int]  # sequences, and the new and cached tokens of each

DEVICE = torch.device("cuda")
STANDARD, OTHER = Geometry(4, 1, 256, torch.float16, 16), Geometry(8, 2, 128, torch.float16, 16)
LIMITS = shapes.Limits(max_batched_tokens=8192, max_model_len=262144)
CHUNKS = [(1, 8192, context) for context in (0, 8192, 57344, 90112, 229376, 253952)]
SMALLER = [(1, 512, 8192), (1, 4096, 0), (1, 4096, 28672), (1, 4096, 98304), (1, 16, 65536), (16, 128, 2048)]
DECODES = [(1, 1, length - 1) for length in (40000, 100000, 235000, 262144)]
COLUMNS = {"safe": "Safe", "half": "Half", "fused": "Fused", "release": "Release", "paged": "Triton"}
COLUMNS |= {"decode_safe": "Safe", "decode_half": "Half", "decode_split": "Triton"}
INPUTS = ("Normal", "Queries times 8", "Even, values 0 to 30")
SAMPLED_TOKENS = 64
ROUNDS = 21


def probe(geometry: Geometry, decode: bool, risky: bool) -> dict[Kernel, Verdict]:
    """The kernels of ours that the probe finds right."""
    began, verdicts = time.monotonic(), {}
    ladders = (shapes.decode_ladders if decode else shapes.prefill_ladders)(LIMITS)
    for kernel in (decode_candidates if decode else candidates)(geometry):
        if not kernel.is_sites and not ruled_out(kernel, geometry) and (risky or kernel.family not in RISKY_FAMILIES):
            verdicts[kernel] = judge(Trial(kernel, geometry, DEVICE, lambda event: None), ladders)
            print(f"{kernel.name}: {verdicts[kernel]} {verdicts[kernel].timings}")
    print(f"Probed {geometry} in {time.monotonic() - began:.0f} s\n")
    return {kernel: found for kernel, found in verdicts.items() if found.verdict == "ok"}


def contestants(verdicts: dict[Kernel, Verdict], shape_class: str) -> dict[str, Run]:
    """Each kernel at the tiles that the dispatcher would pick."""
    runs: dict[str, Run] = {"Operators": baselines.gathered if shape_class == "decode" else baselines.tiled}
    for module, name in COLUMNS.items():
        if variants := [kernel for kernel in verdicts if kernel.module == module]:
            runs[name] = min(variants, key=lambda kernel: verdicts[kernel].timings.get(shape_class, math.inf)).run
    return runs


def milliseconds(runs: dict[str, Run], batch: Batch | Step) -> dict[str, float]:
    """Wall time, the host's share included. Kernels take turns, so that a busy moment on the host hits them all."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, samples in times.items():
            if len(samples) < 5 or sum(samples) < 300:
                runs[name](batch)  # warms up, as the layer before does in a model
                torch.cuda.synchronize()
                began = time.perf_counter()
                runs[name](batch)
                torch.cuda.synchronize()
                samples.append((time.perf_counter() - began) * 1e3)
    return {name: statistics.median(samples) for name, samples in times.items()}


def inputs(geometry: Geometry, size: Size, kind: str) -> Batch | Step:
    count, query, context = size
    sharpness = dict(zip(INPUTS, (1, 8, 0.01), strict=True))[kind]
    batch = (make_step if query == 1 else make_batch)(geometry, [(query, context)] * count, DEVICE, sharpness)
    if kind == INPUTS[2]:
        for values in [batch.value_cache, *([batch.value] if isinstance(batch, Batch) else [])]:
            values.sigmoid_().mul_(30)
    return batch


def release_decode(step: Step) -> torch.Tensor:
    """The yardstick for decode's error: the release's prefill kernel, on the last token of one sequence."""
    context, block = step.lengths[0] - 1, step.value_cache.shape[3]
    place = step.block_tables[:1, context // block].long(), slice(None), slice(None), context % block
    new = step.key_cache[place].flatten(2), step.value_cache[place]
    lengths = step.seq_lens.new_tensor([0, 1]), step.seq_lens, step.seq_lens - 1, Lengths.packed([1], [context])
    return RELEASE.run(Batch(step.query, *new, step.key_cache, step.value_cache, step.block_tables, *lengths))


def errors(runs: dict[str, Run], batch: Batch | Step) -> dict[str, float]:
    rows = torch.linspace(0, len(batch.query) - 1, min(SAMPLED_TOKENS, len(batch.query))).long().tolist()
    device = "cpu" if identify(DEVICE).wedges else DEVICE  # a BI-V100 isn't known to have float64
    expected = reference(batch, rows, device)
    found = {name: (run(batch)[rows].to(expected) - expected).norm() / expected.norm() for name, run in runs.items()}
    return {name: error.nan_to_num(math.inf, math.inf).item() for name, error in found.items()}


def scratch_mib(run: Run, batch: Batch | Step) -> float | None:
    torch.cuda.reset_peak_memory_stats()
    try:
        _output = run(batch)
    except OverBudget:
        return None
    return (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 2**20


def measure(geometry: Geometry, sizes: Sequence[Size], risky: bool) -> Iterable[Row]:
    decode = sizes is DECODES
    verdicts = probe(geometry, decode, risky)
    default = choose({kernel: found for kernel, found in verdicts.items() if kernel.family not in RISKY_FAMILIES}, {})
    for size in sizes:
        batch = inputs(geometry, size, INPUTS[0])
        runs = contestants(verdicts, batch.shape_class)
        scratch = {name: mib for name, run in runs.items() if (mib := scratch_mib(run, batch)) is not None}
        runs = {name: runs[name] for name in scratch}
        yardstick = {"Release": release_decode} if decode and risky else {}
        yield {
            "heads": "{} / {} / {}".format(*geometry),
            "shape": f"decode at {size[2] + 1:,}" if decode else "{} x {:,} + {:,}".format(*size),
            "work": "decode" if decode else "prefill",
            "default": COLUMNS[default.rankings[batch.shape_class][0].module],
            "scratch": scratch,
            "ms": milliseconds(runs, batch),
            "errors": {kind: errors(runs | yardstick, inputs(geometry, size, kind)) for kind in INPUTS},
        }


def dispatch_microseconds() -> tuple[float, float]:
    """Around a kernel that does nothing, in the first layer of a step and in a later one."""
    batch = make_batch(STANDARD, [(16, 64)], DEVICE)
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
    names = list(dict.fromkeys(name for row in rows for name in row["ms"]))

    def times(row: Row) -> list[str]:
        cells = [f"{row['ms'][name]:.3g}" if name in row["ms"] else "declines" for name in names]
        return [*cells, f"{row['default']}: {row['ms']['Operators'] / row['ms'][row['default']]:.1f}"]

    def worst(name: str, kind: str) -> str:
        found = [row["errors"][kind] for row in rows if name in row["ms"]]
        ratios = [each[name] / each["Release"] for each in found if "Release" in each]
        return f"{max(each[name] for each in found):.1e}" + (f" ({max(ratios):.2f})" if ratios else "")

    print_table(
        ["Heads / KV heads / size", "Sequences x new + cached", *names, "A BI-V100's default, and its gain"],
        ([row["heads"], row["shape"], *times(row)] for row in rows),
    )
    print_table(
        ["Worst error (times the release's)", *INPUTS, f"Most scratch, in MiB of {settings.SCRATCH_MIB}"],
        (
            [name, *(worst(name, kind) for kind in INPUTS), f"{max(row['scratch'].get(name, 0) for row in rows):.0f}"]
            for name in names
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
        prefills = [*measure(STANDARD, CHUNKS + SMALLER, risky), *measure(OTHER, SMALLER, risky)]
        decodes = [row for geometry in (STANDARD, OTHER) for row in measure(geometry, DECODES, risky)]
        report(prefills)
        report(decodes)
        first, later = dispatch_microseconds()
    print(f"Dispatch and evidence: {first:.1f} us in a step's first layer, {later:.1f} us in each other layer")
    if options.json:
        options.json.write_text(json.dumps({"card": card.name, "rows": prefills + decodes}))


if __name__ == "__main__":
    main()
