"""Try the measuring and the statistics of compare.yml on one real lab server, which stays up for all turns.

Run it from the top of the checkout: PYTHONPATH=.:collections python benchmarks/comparison.py

`itself` leaves the server at this machine's own speed. The other parts have a stand-in for a card's speed: each step of
the engine is padded to a set time, which a file can change from one turn to the next. `simulated` has no server.
"""

import argparse
import itertools
import json
import os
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

from lab import engines, system
from lab.cache import ROOT
from lab.fleet import Lab
from lab.node import SERVED_NAME, Node
from tests.support import made_up_turns

Json = dict[str, Any]
LONG = 328
WORK = [replace(request, tokens=8) for request in work.built_in(LONG + 56, 4) if request.tokens < 100]
CARD = {"decode": 0.1, "short": 0.2, "long": 0.2, "cache": True}  # a step's seconds. A prefill's grow with its tokens
PADDING = """
def _padded(execute):
    import json, pathlib, time
    last_end = [0.0]

    def execute_model(self, model_input, *args, **kwargs):
        card, began = json.loads(pathlib.Path("card.json").read_text()), time.monotonic()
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


class Server:
    """Each turn gets prompts of its own, since no restart empties this server's cache."""

    def __init__(self, node: Node) -> None:
        self.node, self.turns = node, itertools.count(1)
        processes = [process for pid in node.pids() if (process := procs.find(pid))]
        self.sender = Sender(Client("127.0.0.1", node.port), "key", 300, lambda: watch.waited(processes))

    def turn(self, card: Json, requests: Sequence[TimedRequest] = WORK) -> Json:
        set_card(self.node, card)
        offset = next(self.turns) * 10**9
        fresh = [replace(request, seed=request.seed + offset) for request in requests]
        measured = asdict(self.sender.measure(fresh, 3600, chooses=False))
        return {**measured, "generation": "", "kernels": {}, "timers": {}, "kv_tokens": None, "start_s": 0}


def set_card(node: Node, card: Json) -> None:
    Path(node.vars["bi100_service_dir"], "card.json").write_text(json.dumps(card))


def claims(comparison: Json) -> list[str]:
    return [sentence.of_figure(figure) for figure in comparison["figures"] if figure["verdict"] in ("faster", "slower")]


def itself(server: Server) -> None:
    half, unpadded = WORK[: len(WORK) // 2 + 1], {"cache": True}
    turns, claiming, times = [server.turn(unpadded, half)], 0, []
    for number in range(1, 21):
        turns = [turns[-1], server.turn(unpadded, half), server.turn(unpadded, half)]
        comparison = result.build(half, turns, 0.25)
        claiming += bool(claims(comparison))
        times += [turn["seconds"] for turn in turns[1:]]
        decode = next(figure for figure in comparison["figures"] if figure["measure"] == "decode")
        print(
            f"{number:2} load {os.getloadavg()[0]:4.1f}  {claims(comparison) or sentence.of_figure(decode)}", flush=True
        )
    print(f"{claiming} of 20 claim a difference. A turn took from {min(times):.1f} to {max(times):.1f} s.")


def planted(server: Server) -> None:
    candidates = {
        "nothing": CARD,
        "decode 5% slower": {**CARD, "decode": CARD["decode"] / 0.95},
        f"first token 10% later at {LONG} tokens": {**CARD, "long": CARD["long"] * 1.1},
        "a cache that never hits": {**CARD, "cache": False},
    }
    singles = [request for request in WORK if request.kind != work.CROWD]
    turns = [server.turn(CARD, singles)]
    for name, card in candidates.items():
        turns = [turns[-1], server.turn(card, singles), server.turn(CARD, singles)]
        print(f"Planted: {name}")
        for figure in result.build(singles, turns, 0.25)["figures"]:
            medians = (figure[release]["median"] for release in ("running", "candidate"))
            print(
                "  {:8.3f} {:8.3f}".format(*medians), f"{figure['ratio']:.3f}", sentence.of_figure(figure), flush=True
            )


def peer(server: Server) -> None:
    """Both tools send the same prompts. The cache is off, so that the second finds them as cold as the first.

    Each fits into one chunk, since vLLM's tool would take the empty event after a chunk for the first token.
    """
    folder, command = server.node.folder, server.node.vars["bi100_service_command"]
    prompts = [f"{number} " + "Count the ferries. " * 3 for number in range(30)]
    ours, theirs = folder / "requests.jsonl", folder / "sharegpt.json"
    ours.write_text("".join(json.dumps({"prompt": prompt, "max_tokens": 16}) + "\n" for prompt in prompts))
    theirs.write_text(json.dumps([{"conversations": [{"value": prompt}, {"value": "Nine."}]} for prompt in prompts]))
    samples = server.turn({**CARD, "cache": False}, workload.read(ours).requests)["samples"]
    options = {
        "base-url": f"http://127.0.0.1:{server.node.port}",
        "model": command[command.index("--model") + 1],
        "served-model-name": SERVED_NAME,
        "dataset-name": "sharegpt",
        "dataset-path": theirs,
        "sharegpt-output-len": 16,
        "num-prompts": len(prompts),
        "max-concurrency": 1,
        "temperature": 0,
        "result-filename": folder / "peer.json",
    }
    bench = ["vllm", "bench", "serve", "--save-result", "--ignore-eos"]
    bench += [f"--{name}={value}" for name, value in options.items()]
    with engines.add_nodes(Lab(folder / "newer"), 1, str(engines.VLLM)) as newer:  # for its install alone
        subprocess.run(bench, check=True, stdout=sys.stderr, env=newer["node1"].environment)
    figures = json.loads((folder / "peer.json").read_text())
    for field, key in (("first_token_s", "median_ttft_ms"), ("token_s", "median_tpot_ms")):
        median = 1000 * statistics.median(sample[field] for sample in samples)
        print(f"{key}: ours {median:.1f}, vLLM's {figures[key]:.1f}, ratio {median / figures[key]:.3f}", flush=True)


def simulated() -> None:
    for name, machine in made_up_turns.MACHINES.items():
        trials = (made_up_turns.turns(f"benchmark {name} {seed}", machine) for seed in range(200))
        claiming = sum(bool(claims(result.build(made_up_turns.WORK, turns, 0.25))) for turns in trials)
        print(f"{name}: {claiming} of 200 claim a difference", flush=True)


PARTS = {"peer": peer, "planted": planted, "itself": itself}


def on_a_server(parts: Sequence[str]) -> None:
    with system.scratch() as folder, Lab(folder / "lab").up(1, start=False, flags=["--disable-log-requests"]) as lab:
        (folder / "patches/card").mkdir(parents=True)
        (folder / "patches/card/patch.yml").write_text(json.dumps(PATCH))
        set_card(lab["node1"], {"cache": True})
        settings: Json = {"bi100_patch_dirs": [str(folder / "patches")], "bi100_report_dir": str(folder)}
        settings |= {"bi100_prefill_policy": "fallback", "bi100_prefill_kernels": ["safe"]}
        rollout = [str(Path(sys.executable).with_name("ansible-playbook")), "-i", str(lab.inventory), "site.yml"]
        subprocess.run([*rollout, "-e", json.dumps(settings)], cwd=ROOT, stdout=sys.stderr, check=True)
        server = Server(lab["node1"])
        for name in parts:
            PARTS[name](server)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*PARTS, "simulated"], action="append")
    chosen = parser.parse_args().only or [*PARTS, "simulated"]
    if "simulated" in chosen:
        simulated()
    if parts := [name for name in chosen if name in PARTS]:
        on_a_server(parts)


if __name__ == "__main__":
    main()
