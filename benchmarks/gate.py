"""Roll bad and good releases onto lab nodes with site.yml, and print what the gate made of each.

Run it from the top of the checkout: PYTHONPATH=. python benchmarks/gate.py --jobs 4
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from lab import haproxy
from lab.cache import ROOT
from lab.fleet import Lab
from lab.load import load

RELEASES = ROOT / "tests/support/releases"
TWO_RANKS = ("worker_raises", "worker_dies")
CUDA_KERNELS = ("safe", "half", "fused", "triton_release", "triton_paged")
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
STANDARD = ("--max-model-len", "100000", "--max-num-batched-tokens", "8192", "--max-num-seqs", "1")


@dataclass(frozen=True)
class Release:
    """As it differs from its lane's lab."""

    name: str
    flags: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    bad: bool = False


@dataclass(frozen=True)
class Lane:
    """One lab, and the releases that it gets in turn. The first one is the baseline of the second."""

    name: str
    releases: Sequence[Release]
    lab: Mapping[str, Any] = field(default_factory=dict)
    balanced: bool = False


def kernel(name: str, *flags: str) -> Release:
    policy = "triton" if name.startswith("triton") else "fastest"
    return Release(" ".join((name, *flags)), flags, {"bi100_prefill_kernels": [name], "bi100_prefill_policy": policy})


def faulty(name: str, *flags: str, bad: bool = True, **settings: object) -> Release:
    return Release(" ".join((name, *flags)), flags, {"bi100_patch_dirs": [str(RELEASES / name)], **settings}, bad)


def untimed(release: Release) -> Release:
    """For one that really is slower on a CPU: under Triton's interpreter, or a real model in emulated bfloat16."""
    ratios = {"bi100_first_token_ratio": 1000, "bi100_token_time_ratio": 1000}
    return replace(release, settings={**release.settings, **ratios})


def chunks(size: int) -> tuple[str, str]:
    return "--max-num-batched-tokens", str(size)


def bad_on_one_rank(other_chunks: int) -> list[Release]:
    bad = [faulty(path.name) for path in sorted(RELEASES.iterdir()) if path.name not in (*TWO_RANKS, "flaky")]
    return [*bad, faulty("all_wrong", *chunks(other_chunks)), faulty("all_wrong", "--max-logprobs", "0")]


def cpu_lanes() -> Iterator[Lane]:
    safe, bad = kernel("safe"), bad_on_one_rank(256)
    for at in range(0, len(bad), 4):
        yield Lane(f"bad {at // 4 + 1}", [safe, *bad[at : at + 4]])
    yield Lane("bad, two ranks", [safe, *map(faulty, TWO_RANKS)], {"tp": 2})
    uneven = replace(kernel("safe", *chunks(200)), bad=True)  # vLLM dies of a chunk that isn't whole cache blocks
    yield Lane("chunks", [safe, uneven, *(kernel("safe", *chunks(size)) for size in (32, 208, 512, 1024)), safe])
    bfloat16, two = ("--dtype", "bfloat16"), ("--tensor-parallel-size", "2")
    yield Lane(
        "precisions",
        [safe, kernel("safe", *bfloat16), kernel("fused", *bfloat16, *chunks(128)), kernel("half", *bfloat16), safe],
    )
    yield Lane("ranks", [safe, kernel("safe", *two), kernel("fused", *two, *bfloat16), safe])
    yield Lane("log-probabilities", [safe, *(kernel("safe", "--max-logprobs", top) for top in "02"), safe])
    interpreted = map(untimed, map(kernel, CUDA_KERNELS[3:]))
    yield Lane("kernels", [safe, *interpreted, kernel("fused")])
    each_to_each = ("safe", "half", "fused", "safe", "fused", "half", "safe")
    yield Lane("kernels in bfloat16", [kernel(name, *bfloat16) for name in each_to_each])
    yield Lane("chunks, fused", [kernel("fused", *chunks(size)) for size in (64, 48, 256, 768, 128)])


def cuda_lanes() -> Iterator[Lane]:
    """In float16 and with chunks of 8,192, unless a release says otherwise. Each kernel goes to each other.

    With five kernels, stepping by 1, 2, 3 and 4 makes four rounds that end where they began.
    """
    safe, cuda = kernel("safe"), {"device": "cuda"}
    yield Lane("standard flags", [kernel("safe", *STANDARD), kernel("half", *STANDARD)], {**cuda, "nodes": 2})
    names = [CUDA_KERNELS[step * at % 5] for step in (1, 2, 3, 4) for at in range(5)] + [CUDA_KERNELS[0]]
    for at in range(0, 20, 4):
        yield Lane(f"cuda, kernels {at // 4 + 1}", [*map(kernel, names[at : at + 5])], cuda)
    for name, order in enumerate((("bfloat16", "float32"), ("float32", "bfloat16")), 1):
        yield Lane(f"cuda, precisions {name}", [safe, *(kernel("safe", "--dtype", each) for each in order), safe], cuda)
    yield Lane("cuda, chunks", [safe, *(kernel("safe", *chunks(size)) for size in (512, 2048, 4096)), safe], cuda)
    yield Lane("cuda, log-probabilities", [safe, *(kernel("half", "--max-logprobs", top) for top in "02"), safe], cuda)
    bad = bad_on_one_rank(2048)
    for at in range(0, len(bad), 4):
        yield Lane(f"cuda, bad {at // 4 + 1}", [safe, *bad[at : at + 4]], cuda)
    yield Lane("cuda, first rollout", [faulty("all_wrong")], cuda)


def smollm_lanes() -> Iterator[Lane]:
    bfloat16 = ("--dtype", "bfloat16")
    later = [kernel("safe", *bfloat16), kernel("fused", *bfloat16, *chunks(256)), faulty("far_context", *bfloat16)]
    yield Lane("SmolLM2", [kernel("safe"), *map(untimed, later)], {"model": SMOLLM})


def soak_lanes() -> Iterator[Lane]:
    """Every node fails 2% of the live requests. The bad release fails half of them, and none of the gate's."""
    soak: dict[str, Any] = {"bi100_soak": 30, "bi100_canary_weights": [50, 100], "bi100_waves": [1, 1]}
    releases = [
        faulty("flaky", bad=False, bi100_service_env={"FLAKY": "0.02"}),
        Release("soak, half fail", (), faulty("flaky", bi100_service_env={"FLAKY": "0.5"}, **soak).settings, True),
        Release("soak, 2% fail", (), faulty("flaky", bi100_service_env={"FLAKY": "0.020"}, **soak).settings),
    ]
    yield Lane("soak", releases, {"nodes": 2, "dtype": "float32"}, balanced=True)


PARTS = {"cpu": cpu_lanes, "cuda": cuda_lanes, "smollm": smollm_lanes, "soak": soak_lanes}


def roll(lab: Lab, commands: Mapping[str, list[str]], release: Release) -> dict[str, Any]:
    """The report's nodes. The lab's own allowance for a slow first token is taken back."""
    for node in lab.nodes:
        node.vars["bi100_service_command"] = [*commands[node.name], *release.flags]
    lab.save()
    reports = lab.folder / "reports"
    settings = {
        "bi100_first_token_ratio": 2,
        "bi100_token_time_ratio": 2,
        **kernel("safe").settings,
        **release.settings,
    }
    extra = json.dumps({**settings, "bi100_report_dir": str(reports)})
    command = [sys.executable, "-m", "ansible.cli.playbook", "-i", str(lab.inventory), "site.yml", "-e", extra]
    (reports / "latest.json").unlink(missing_ok=True)
    run = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if not (reports / "latest.json").exists():
        raise RuntimeError(f"site.yml left no report:\n{run.stdout[-2000:]}{run.stderr[-2000:]}")
    return dict(json.loads((reports / "latest.json").read_text())["nodes"])


def tokens(log: str, block: int = 16) -> tuple[int, int]:
    """Prompt tokens that no earlier request had put into the cache, and the most that were to be generated."""
    seen: set[tuple[int, int]] = set()
    uncached = generated = 0
    for most, listed in re.findall(r"Received request .*?max_tokens=(\d+).*?prompt_token_ids: (\[[^]]*])", log):
        prompt, chain = json.loads(listed), 0
        uncached, generated = uncached + len(prompt), generated + int(most)
        for at in range(0, len(prompt) - block, block):
            chain = hash((chain, *prompt[at : at + block]))
            uncached -= block * ((at, chain) in seen)
            seen.add((at, chain))
    return uncached, generated


def row(lane: Lane, before: Release | None, release: Release, nodes: Mapping[str, Any]) -> dict[str, Any]:
    canary, outcomes = nodes["node1"], {node["outcome"] for node in nodes.values()}
    gate = canary.get("gate", ())
    failed = [each["name"] for each in gate if each["outcome"] == "failed"]
    stopped = canary["outcome"] == "rolled_back" and bool(failed) and "upgraded" not in outcomes
    reasons = " ".join(each["reason"] for node in nodes.values() for each in node.get("gate", ()))
    gates = [step["seconds"] for step in canary["steps"] if step["step"] == "smoke" and step["target"] == "inventory"]
    return {
        "lane": lane.name,
        "from": before.name if before else "nothing",
        "release": release.name,
        "bad": release.bad,
        "right": stopped if release.bad else outcomes == {"upgraded"},
        "outcome": canary["outcome"],
        "kernel": canary.get("prefill", {}).get("kernel"),
        "failed": failed,
        "apart": max(map(float, re.findall(r"within (\S+) in log", reasons)), default=0),
        "seconds": max(filter(None, gates), default=0),
        "message": " ".join(node.get("message", "") for node in nodes.values())[:1500].strip(),
    }


def drive(lane: Lane, options: argparse.Namespace) -> list[dict[str, Any]]:
    rows, before = [], None
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        given: dict[str, Any] = {"nodes": 1, "packages": options.packages, **lane.lab}
        lab = stack.enter_context(Lab(folder).up(start=False, **given))
        commands = {node.name: node.vars["bi100_service_command"] for node in lab.nodes}
        for release in lane.releases:
            if time.monotonic() > options.until:
                break
            nodes = roll(lab, commands, release)
            rows.append(row(lane, before, release, nodes))
            if lane.name == "standard flags":
                rows[-1]["later_wave"] = tokens((lab["node2"].folder / "state/servers/node2/server.log").read_text())
            print(json.dumps(rows[-1]), file=options.log, flush=True)
            if lane.balanced and not before:
                balancer = stack.enter_context(haproxy.haproxy({node.name: node.port for node in lab.nodes}))
                stack.enter_context(load(balancer.port, clients=3, tokens=2, pause=0.1))
                for node in lab.nodes:
                    node.vars["bi100_haproxy_socket"] = str(balancer.socket)
            before = release if nodes["node1"]["outcome"] == "upgraded" else before
    return rows


def tables(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    bad = [each for each in rows if each["bad"]]
    yield "| Bad release | Lab | Outcome | Failed checks |\n|---|---|---|---|"
    for each in bad:
        yield f"| `{each['release']}` | {each['lane']} | {each['outcome']} | {', '.join(each['failed'])} |"
    good = [each for each in rows if not each["bad"] and (each["from"] != "nothing" or not each["right"])]
    yield "\n| Lab | Good release | After | Outcome | Largest distance |\n|---|---|---|---|---|"
    for each in good:
        yield f"| {each['lane']} | `{each['release']}` | `{each['from']}` | {each['outcome']} | {each['apart']:g} |"
    yield f"\nBad releases stopped at the canary: {sum(each['right'] for each in bad)} of {len(bad)}."
    yield f"Good releases that didn't pass: {sum(not each['right'] for each in good)} of {len(good)}."
    for each in [each for each in rows if "later_wave" in each][-1:]:
        yield "A later wave's gate: {:,} uncached prompt tokens, and at most {} generated.".format(*each["later_wave"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=["cpu", "smollm", "soak"])
    parser.add_argument("--lanes", default="", help="only the labs whose names match this pattern")
    parser.add_argument("--jobs", type=int, default=1, help="labs at a time; each keeps a core busy")
    parser.add_argument("--packages", default="", help="a PYTHONPATH for the nodes, if this Python lacks vLLM's needs")
    parser.add_argument("--minutes", type=float, default=1e6, help="begin no rollout after this time")
    parser.add_argument("--log", type=argparse.FileType("a"), default=sys.stderr, help="gets a JSON line per release")
    options = parser.parse_args()
    options.until = time.monotonic() + 60 * options.minutes
    lanes = [lane for part in options.parts for lane in PARTS[part]() if re.search(options.lanes, lane.name)]
    with ThreadPoolExecutor(options.jobs) as pool:
        rows = [each for lane in pool.map(lambda lane: drive(lane, options), lanes) for each in lane]
    print("\n".join(tables(rows)))
    return 0 if rows and all(each["right"] for each in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
