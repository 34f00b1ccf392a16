"""Time, error, memory and cost of every prefill and decode kernel, as the tables of docs/benchmarks.md.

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
from prefill_inputs import KINDS, make_tokens, put
from vllm.bi100_prefill import settings, shapes
from vllm.bi100_prefill.batch import Batch, DecodeStep, Geometry, OverBudget
from vllm.bi100_prefill.card import identify
from vllm.bi100_prefill.catalog import SAFE, Kernel, candidates, decode_candidates
from vllm.bi100_prefill.choice import RISKY_FAMILIES, Verdict, choose, ruled_out
from vllm.bi100_prefill.cost import Cost
from vllm.bi100_prefill.dispatch import Dispatcher
from vllm.bi100_prefill.runtime import Runtime
from vllm.bi100_prefill.synthetic import make_batch, make_step, reference, worst_error
from vllm.bi100_prefill.trial import Trial, judge

Run = Callable[[Any], torch.Tensor]
Row = dict[str, Any]
Size = tuple[int, int, int]  # sequences, and the new and cached tokens of each

DEVICE = torch.device("cuda")
STANDARD = Geometry(4, 1, 256, torch.float16, 16)
OTHER = Geometry(8, 2, 128, torch.float16, 16)
LIMITS = shapes.Limits(max_batched_tokens=8192, max_model_len=262144)
CHUNKS = [(1, 8192, context) for context in (0, 8192, 57344, 90112, 229376)]
SMALLER = [(1, 512, 8192), (1, 4096, 0), (1, 4096, 28672), (1, 4096, 98304), (1, 16, 65536), (16, 128, 2048)]
DECODES = [(1, 1, length - 1) for length in (40000, 100000, 235000)]
COLUMNS = {"safe": "Safe", "half": "Half", "fused": "Fused", "release": "Release", "paged": "Triton"}
COLUMNS |= {"decode_safe": "Safe", "decode_half": "Half", "decode_split": "Triton"}
IN_PYTORCH = ("Operators", "Safe", "Half")
TIMED_ON_EVERY_KIND = [(1, 8192, 8192), (1, 8192, 57344), (1, 8192, 229376)]
CHECKED_PREFILL = (1, 1024, 65536)
CHECKED_DECODE = (1, 1, 99999)
ROUNDS = 21


def probe(geometry: Geometry, decode: bool, risky: bool) -> dict[Kernel, Verdict]:
    """Return the kernels of ours that the probe finds right, with their verdicts."""
    began = time.monotonic()
    verdicts = {}
    ladders = shapes.decode_ladders(LIMITS) if decode else shapes.prefill_ladders(LIMITS)
    kernels = decode_candidates(geometry) if decode else candidates(geometry)
    for kernel in kernels:
        if kernel.is_sites or ruled_out(kernel, geometry):
            continue
        if kernel.family in RISKY_FAMILIES and not risky:
            continue
        verdicts[kernel] = judge(Trial(kernel, geometry, DEVICE, lambda event: None), ladders)
        print(f"{kernel.name}: {verdicts[kernel]} {verdicts[kernel].timings}")
    print(f"Probed {geometry} in {time.monotonic() - began:.0f} s\n")
    return {kernel: verdict for kernel, verdict in verdicts.items() if verdict.verdict == "ok"}


def contestants(verdicts: dict[Kernel, Verdict], shape_class: str) -> dict[str, Run]:
    """Return each kernel at the tiles that the dispatcher would pick."""
    runs: dict[str, Run] = {"Operators": baselines.gathered if shape_class == "decode" else baselines.tiled}
    for module, name in COLUMNS.items():
        if variants := [kernel for kernel in verdicts if kernel.module == module]:
            fastest = min(variants, key=lambda kernel: verdicts[kernel].timings.get(shape_class, math.inf))
            runs[name] = fastest.run
    return runs


def milliseconds(runs: dict[str, Run], batch: Batch | DecodeStep) -> dict[str, float]:
    """Return each kernel's median wall time, the host's share included.

    Kernels take turns, so that a busy moment on the host hits them all.
    """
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


def inputs(geometry: Geometry, size: Size, kind: str = "normal") -> Batch | DecodeStep:
    """Return a prefill's batch of this size and kind of input, or a decode step if there is one new token."""
    count, new, cached = size
    make = make_step if new == 1 else make_batch
    batch = make(geometry, [(new, cached)] * count, DEVICE)
    if kind == "normal":
        return batch
    return put(make_tokens(kind, geometry, new, new + cached, DEVICE), batch)


def errors(runs: dict[str, Run], batch: Batch | DecodeStep) -> dict[str, float]:
    """Return each kernel's error over that of `safe`, which counts as at least what rounding to the type can cost."""
    device = "cpu" if identify(DEVICE).wedges else DEVICE  # a BI-V100 isn't known to have float64
    expected = reference(batch, device=device)
    worst = {name: worst_error(run(batch), expected) for name, run in runs.items()}
    standard = max(worst["Safe"], torch.finfo(batch.query.dtype).eps / 4)
    return {name: error / standard for name, error in worst.items()}


def cost(run: Run, batch: Batch | DecodeStep) -> list[float]:
    """Return a call's gigabytes, its gigaflops, and its least milliseconds on a BI-V100."""
    with Cost() as counted:
        run(batch)
    return [counted.bytes / 1e9, counted.flops / 1e9, counted.least_ms]


def scratch_mib(run: Run, batch: Batch | DecodeStep) -> float | None:
    """Return the memory that a call needs beside its output, or None if the kernel declines the call."""
    torch.cuda.reset_peak_memory_stats()
    try:
        _output = run(batch)
    except OverBudget:
        return None
    return (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 2**20


def measure(geometry: Geometry, sizes: Sequence[Size], verdicts: dict[Kernel, Verdict]) -> Iterable[Row]:
    """Yield a row of figures for each size: every kernel's time, scratch memory and cost."""
    without_risk = {kernel: verdict for kernel, verdict in verdicts.items() if kernel.family not in RISKY_FAMILIES}
    default = choose(without_risk, barred={})
    for size in sizes:
        batch = inputs(geometry, size)
        decode = isinstance(batch, DecodeStep)
        runs = contestants(verdicts, batch.shape_class)
        scratch = {name: mib for name, run in runs.items() if (mib := scratch_mib(run, batch)) is not None}
        runs = {name: runs[name] for name in scratch}
        yield {
            "heads": "{} / {} / {}".format(*geometry),
            "shape": f"decode at {size[2] + 1:,}" if decode else "{} x {:,} + {:,}".format(*size),
            "work": "decode" if decode else "prefill",
            "default": COLUMNS[default.rankings[batch.shape_class][0].module],
            "scratch": scratch,
            "ms": milliseconds(runs, batch),
            "cost": {name: cost(runs[name], batch) for name in IN_PYTORCH if name in runs},
        }


def report_kinds(prefills: dict[Kernel, Verdict], decodes: dict[Kernel, Verdict]) -> None:
    """Print for each kind of input the gain of `half` over the operators' function, and every kernel's error."""
    prefill_runs = contestants(prefills, "long")
    decode_runs = contestants(decodes, "decode")
    theirs = {"Operators": prefill_runs.pop("Operators")}
    del decode_runs["Operators"]
    their_ms = {size: milliseconds(theirs, inputs(STANDARD, size))["Operators"] for size in TIMED_ON_EVERY_KIND}
    lines = []
    for kind in KINDS:
        cells = [kind]
        for size, ms in their_ms.items():
            ours = milliseconds({"Half": prefill_runs["Half"]}, inputs(STANDARD, size, kind))
            cells.append(f"{ms / ours['Half']:.1f}")
        for runs, size in (prefill_runs, CHECKED_PREFILL), (decode_runs, CHECKED_DECODE):
            cells += [f"{ratio:.1f}" for ratio in errors(runs, inputs(STANDARD, size, kind)).values()]
        lines.append(cells)
    gains = [f"Half's gain over {cached:,}" for _, _, cached in their_ms]
    print_table(["Input", *gains, *prefill_runs, *(f"Decode: {name}" for name in decode_runs)], lines)


def dispatch_microseconds() -> tuple[float, float]:
    """Return the dispatcher's own time in the first layer of a step, and in a later one. The kernel does nothing."""
    batch = make_batch(STANDARD, [(16, 64)], DEVICE)
    first = []
    later = []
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
    """Print the rows as a table of times and a table of costs, and then each kernel's largest scratch memory."""
    names = list(dict.fromkeys(name for row in rows for name in row["ms"]))

    def times(row: Row) -> list[str]:
        cells = [f"{row['ms'][name]:.3g}" if name in row["ms"] else "declines" for name in names]
        gain = row["ms"]["Operators"] / row["ms"][row["default"]]
        return [*cells, f"{row['default']}: {gain:.1f}"]

    def costs(row: Row) -> list[str]:
        return [" / ".join(f"{figure:.4g}" for figure in row["cost"].get(name, ())) for name in IN_PYTORCH]

    print_table(
        ["Heads / KV heads / size", "Sequences x new + cached", *names, "A BI-V100's default, and its gain"],
        ([row["heads"], row["shape"], *times(row)] for row in rows),
    )
    print_table(
        ["GB / GFLOP / estimated least ms on a BI-V100", *IN_PYTORCH],
        ([row["shape"], *costs(row)] for row in rows if row["heads"] == rows[0]["heads"]),
    )
    most = [f"{name} {max(row['scratch'].get(name, 0) for row in rows):.0f}" for name in names]
    print(f"Most scratch, in MiB of {settings.SCRATCH_MIB}: {', '.join(most)}\n")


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
        prefill_kernels = probe(STANDARD, decode=False, risky=risky)
        decode_kernels = probe(STANDARD, decode=True, risky=risky)
        prefills = list(measure(STANDARD, CHUNKS + SMALLER, prefill_kernels))
        prefills += measure(OTHER, SMALLER, probe(OTHER, decode=False, risky=risky))
        report(prefills)
        decodes = list(measure(STANDARD, DECODES, decode_kernels))
        decodes += measure(OTHER, DECODES, probe(OTHER, decode=True, risky=risky))
        report(decodes)
        if options.json:
            options.json.write_text(json.dumps({"card": card.name, "rows": prefills + decodes}))
        report_kinds(prefill_kernels, decode_kernels)
        first, later = dispatch_microseconds()
    print(f"Dispatch and evidence: {first:.1f} us in a step's first layer, {later:.1f} us in each other layer")


if __name__ == "__main__":
    main()
