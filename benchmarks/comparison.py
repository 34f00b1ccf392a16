"""Try compare.yml's measuring and statistics, and compare the operators' attention with ours on a server.

Run it from the top of the checkout: PYTHONPATH=.:collections python benchmarks/comparison.py

`itself`, `planted` and `peer` share one real lab server, which stays up for all turns. The last two have a stand-in
for a card's speed: each step of the engine is padded to a set time, which a file can change from one turn to the next.
`simulated` has no server. `operators` runs the playbook itself, and only where --only names it.
"""

import argparse
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ansible_collections.bi100.fleet.plugins.module_utils._base import procs
from ansible_collections.bi100.fleet.plugins.module_utils._gate import watch
from ansible_collections.bi100.fleet.plugins.module_utils._measuring import work
from ansible_collections.bi100.fleet.plugins.module_utils._measuring.sender import Sender
from ansible_collections.bi100.fleet.plugins.module_utils._measuring.work import TimedRequest
from ansible_collections.bi100.fleet.plugins.module_utils._serving.client import Client
from ansible_collections.bi100.fleet.plugins.plugin_utils._comparing import result, sentence, workload

from lab import engines, models, system
from lab.cache import ROOT
from lab.fleet import CARD_DECODE_LIMIT, SHAPES, Lab
from lab.node import SERVED_NAME, Node
from tests.support import made_up_turns

Json = dict[str, Any]
LONG = 328
TOLERANCE = 0.25  # the default of bi100_logprob_tolerance
PEER_ROUNDS = 4
PEER_PROMPTS = 15
PEER_TOKENS = 8
LONG_PROMPTS = 5
TOKEN_IDS = range(10, 200)  # in every vocabulary
WORK = [replace(request, tokens=8) for request in work.built_in(LONG + 56, 4) if request.tokens < 100]
CARD = {"decode": 0.1, "short": 0.2, "long": 0.2, "cache": True}  # a step's seconds. A prefill's grow with its tokens
UNPADDED = {"cache": True}
PADDING = """
def _padded(execute):
    import json, pathlib, time
    last_end = [0.0]

    def execute_model(self, model_input, *args, **kwargs):
        card = json.loads(pathlib.Path("card.json").read_text())
        began = time.monotonic()
        kind = "decode"
        if model_input.attn_metadata.num_prefills:
            kind = "long" if self.bi100_prompt > 200 else "short"
        output = execute(self, model_input, *args, **kwargs)
        start = last_end[0] if kind == "decode" else began  # so that the work between two steps is covered too
        weight = 1 if kind == "decode" else 0.5 + len(model_input.input_tokens) / 64
        last_end[0] = max(start + weight * card.get(kind, 0), time.monotonic())
        time.sleep(max(0, last_end[0] - time.monotonic()))
        return output

    return execute_model


def _noting(prepare):
    def prepare_model_input(self, groups, *args, **kwargs):
        self.bi100_prompt = max(data.get_prompt_len() for group in groups for data in group.seq_data.values())
        return prepare(self, groups, *args, **kwargs)

    return prepare_model_input


ModelRunner.execute_model = _padded(ModelRunner.execute_model)
ModelRunner.prepare_model_input = _noting(ModelRunner.prepare_model_input)
"""
MISSING = """
import json, pathlib, random
if not json.loads(pathlib.Path("card.json").read_text())["cache"]:
    return random.getrandbits(60)
"""
PATCH = {
    "package": "vllm",
    "edits": [
        {"file": "vllm/worker/model_runner.py", "append": PADDING},
        {
            "file": "vllm/core/block/prefix_caching_block.py",
            "in": "PrefixCachingBlock.hash_block_tokens",
            "prepend": MISSING,
        },
    ],
}


class TimedServer:
    """A lab server that is measured in turns. Each turn gets prompts of its own, since no restart empties the cache."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.turn_numbers = itertools.count(1)
        processes = [process for pid in node.pids() if (process := procs.find(pid))]
        self.sender = Sender(Client("127.0.0.1", node.port), "key", 300, lambda: watch.waited(processes))

    def turn(self, card: Json, requests: Sequence[TimedRequest]) -> Json:
        """Measure the requests at that card's speed, and return the turn as a node would."""
        set_card(self.node, card)
        offset = next(self.turn_numbers) * 10**9
        fresh = [replace(request, seed=request.seed + offset) for request in requests]
        measured = asdict(self.sender.measure(fresh, 3600, chooses=False))
        return {**measured, "generation": "", "kernels": {}, "timers": {}, "kv_tokens": None, "start_s": 0}


def set_card(node: Node, card: Json) -> None:
    Path(node.vars["bi100_service_dir"], "card.json").write_text(json.dumps(card))


def claims(comparison: Json) -> list[str]:
    """Return the differences that a comparison claims."""
    return [sentence.of_figure(figure) for figure in comparison["figures"] if figure["verdict"] in ("faster", "slower")]


def itself(server: TimedServer) -> None:
    """Compare the server with itself 20 times, at this machine's own speed, and count the claims of a difference."""
    requests = WORK[: len(WORK) // 2 + 1]
    turns = [server.turn(UNPADDED, requests)]
    claiming = 0
    for number in range(1, 21):
        turns += [server.turn(UNPADDED, requests), server.turn(UNPADDED, requests)]
        comparison = result.build(requests, turns[-3:], TOLERANCE)
        if claims(comparison):
            claiming += 1
        decode = next(figure for figure in comparison["figures"] if figure["measure"] == "decode")
        finding = claims(comparison) or sentence.of_figure(decode)
        print(f"{number:2} load {os.getloadavg()[0]:4.1f}  {finding}", flush=True)
    times = [turn["seconds"] for turn in turns]
    print(f"{claiming} of 20 claim a difference. A turn took from {min(times):.1f} to {max(times):.1f} s.")


def planted(server: TimedServer) -> None:
    """Make changes of a known size, and print what a comparison finds of each."""
    candidates = {
        "nothing": CARD,
        "decode 5% slower": {**CARD, "decode": CARD["decode"] / 0.95},
        f"first token 10% later at {LONG} tokens": {**CARD, "long": CARD["long"] * 1.1},
        "a cache that never hits": {**CARD, "cache": False},
    }
    singles = [request for request in WORK if request.kind != work.CROWD]
    turns = [server.turn(CARD, singles)]
    for name, card in candidates.items():
        turns += [server.turn(card, singles), server.turn(CARD, singles)]
        print(f"Planted: {name}")
        for figure in result.build(singles, turns[-3:], TOLERANCE)["figures"]:
            medians = f"{figure['running']['median']:8.3f} {figure['candidate']['median']:8.3f}"
            print(f"  {medians} {figure['ratio']:.3f} {sentence.of_figure(figure)}", flush=True)


def peer(server: TimedServer) -> None:
    """Print our medians beside those of `vllm bench serve`. The tools take turns, so that the machine's load cancels.

    The cache is off, so that both find the prompts cold. Each prompt fits into one chunk, since vLLM's tool would take
    the empty event after a chunk for the first token.
    """
    folder = server.node.folder
    prompts = [f"{number} " + "Count the ferries. " * 3 for number in range(PEER_PROMPTS)]
    conversations = [
        {"conversations": [{"from": "human", "value": prompt}, {"from": "gpt", "value": "Nine."}]} for prompt in prompts
    ]
    (folder / "sharegpt.json").write_text(json.dumps(conversations))
    (folder / "requests.json").write_text(
        json.dumps([{"prompt": prompt, "max_tokens": PEER_TOKENS} for prompt in prompts])
    )
    requests = workload.read(folder / "requests.json").requests

    def our_medians() -> Json:
        samples = server.turn({**CARD, "cache": False}, requests)["samples"]
        return {
            "median_ttft_ms": 1000 * statistics.median(sample["first_token_s"] for sample in samples),
            "median_tpot_ms": 1000 * statistics.median(sample["token_s"] for sample in samples),
        }

    with engines.add_nodes(Lab(folder / "newer"), 1, str(engines.VLLM)) as newer:  # for its install alone
        ours = [our_medians()]
        theirs = []
        for _ in range(PEER_ROUNDS):
            theirs.append(vllm_bench(server.node, newer["node1"].environment))
            ours.append(our_medians())
    for key in ours[0]:
        our_times = [medians[key] for medians in ours]
        their_times = [medians[key] for medians in theirs]
        our_neighbours = map(statistics.fmean, itertools.pairwise(our_times))
        ratios = [our_time / their_time for our_time, their_time in zip(our_neighbours, their_times, strict=True)]
        print(
            f"{key}: ours {statistics.median(our_times):.1f}, vLLM's {statistics.median(their_times):.1f}, "
            f"ratio {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})",
            flush=True,
        )


def vllm_bench(node: Node, environment: dict[str, str]) -> Json:
    """Run `vllm bench serve` on the node's sharegpt.json, one request at a time, and return its figures."""
    command = node.vars["bi100_service_command"]
    options = {
        "base-url": f"http://127.0.0.1:{node.port}",
        "model": command[command.index("--model") + 1],
        "served-model-name": SERVED_NAME,
        "dataset-name": "sharegpt",
        "dataset-path": node.folder / "sharegpt.json",
        "sharegpt-output-len": PEER_TOKENS,
        "num-prompts": PEER_PROMPTS,
        "max-concurrency": 1,
        "temperature": 0,
        "result-filename": node.folder / "peer.json",
    }
    bench = ["vllm", "bench", "serve", "--save-result", "--ignore-eos"]
    bench += [f"--{name}={value}" for name, value in options.items()]
    subprocess.run(bench, check=True, stdout=sys.stderr, env=environment)
    figures: Json = json.loads((node.folder / "peer.json").read_text())
    return figures


def simulated() -> None:
    """Count the claims of a difference in made-up times of one release, on machines whose speed drifts."""
    for name, machine in made_up_turns.MACHINES.items():
        trials = (made_up_turns.turns(f"benchmark {name} {seed}", machine) for seed in range(200))
        claiming = [turns for turns in trials if claims(result.build(made_up_turns.WORK, turns, TOLERANCE))]
        print(f"{name}: {len(claiming)} of 200 claim a difference", flush=True)


def play(playbook: str, lab: Lab, settings: Json) -> None:
    """Run a playbook on the lab, with its output on standard error."""
    command = [sys.executable, "-m", "ansible.cli.playbook", "-i", str(lab.inventory), f"playbooks/{playbook}.yml"]
    subprocess.run([*command, "-e", json.dumps(settings)], cwd=ROOT, stdout=sys.stderr, check=True)


ON_ONE_SERVER = {"peer": peer, "planted": planted, "itself": itself}


def on_one_server(parts: Sequence[str]) -> None:
    """Bring up a server whose steps can be padded, and run these parts on it."""
    with system.scratch() as folder, Lab(folder / "lab").up(1, start=False, flags=["--disable-log-requests"]) as lab:
        (folder / "patches/card").mkdir(parents=True)
        (folder / "patches/card/patch.yml").write_text(json.dumps(PATCH))
        set_card(lab["node1"], UNPADDED)
        settings = {
            "bi100_patch_dirs": [str(folder / "patches")],
            "bi100_report_dir": str(folder),
            "bi100_prefill_policy": "fallback",
            "bi100_prefill_kernels": ["safe"],
        }
        play("site", lab, settings)
        server = TimedServer(lab["node1"])
        for name in parts:
            ON_ONE_SERVER[name](server)


def write_long_prompts(path: Path, tokens: int) -> None:
    """Write a workload of random prompts of that length. Each is sent cold, and twice more for its decode."""
    lines = []
    for number in range(LONG_PROMPTS):
        prompt = random.Random(number).choices(TOKEN_IDS, k=tokens)
        lines += [json.dumps({"prompt": prompt, "max_tokens": 40})] * 3
    path.write_text("\n".join(lines))


def operators(options: argparse.Namespace) -> None:
    """Run compare.yml with a tree's own attention as the running release, and a BI-V100's default as the candidate."""
    model = models.tiny(replace(SHAPES[options.device], layers=options.layers))
    flags = ["--max-model-len", str(options.tokens + 1000), "--max-num-seqs", "1", "--disable-log-requests"]
    with system.scratch() as folder, Lab(folder / "lab") as lab:
        lab.up(
            1,
            start=False,
            model=str(model),
            device=options.device,
            flags=flags,
            packages=os.environ.get("PYTHONPATH", ""),
            tree=options.tree,
            decode_limit=CARD_DECODE_LIMIT,
        )
        reports = (options.reports or folder).resolve()
        write_long_prompts(folder / "prompts.jsonl", options.tokens)
        settings = {"bi100_report_dir": str(reports), "bi100_prefill_policy": "fallback"}  # which launches no Triton
        play("site", lab, {**settings, "bi100_prefill_kernels": ["site"]})
        play("compare", lab, {**settings, "bi100_workload": str(folder / "prompts.jsonl")})
        newest = max(reports.glob("compare-*.json"), key=os.path.getmtime)
        print(newest.with_suffix(".txt").read_text())
        kernel = json.loads(newest.read_text())["running"]["kernels"]["prefill"]
    if kernel != "site":
        sys.exit(f"These figures aren't the operators': the running release served with `{kernel}`.")


def main() -> None:
    usual_parts = [*ON_ONE_SERVER, "simulated"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*usual_parts, "operators"], action="append")
    group = parser.add_argument_group("for the part `operators`")
    group.add_argument("--tree", type=Path, help="a vLLM folder whose paged_attn.py has the operators' functions")
    group.add_argument("--device", choices=list(SHAPES), default="cuda", help="default: %(default)s")
    group.add_argument("--tokens", type=int, default=100_000, help="of a prompt (default: %(default)s)")
    group.add_argument("--layers", type=int, default=10, help="of the model (default: %(default)s)")
    group.add_argument("--reports", type=Path, help="a folder in which the reports are kept")
    options = parser.parse_args()
    parts = options.only or usual_parts
    if "operators" in parts and not options.tree:
        parser.error("the part `operators` needs --tree")
    if "simulated" in parts:
        simulated()
    if server_parts := [name for name in parts if name in ON_ONE_SERVER]:
        on_one_server(server_parts)
    if "operators" in parts:
        operators(options)


if __name__ == "__main__":
    main()
