"""Put bad and good releases before the gate of real lab servers, and print what it made of each.

Run it from the top of the checkout: PYTHONPATH=.:collections .venv/bin/python benchmarks/gate.py --log gate.jsonl
Each result goes into the log at once. A later run with the same log tries only the releases that it lacks.
"""

import argparse
import json
import os
import re
import signal
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.gate_lanes import PARTS, SAFE, Lane, Release
from benchmarks.gate_rolling import PASSED, REFUSED, STOPPED, Verdict, by_playbook, by_steps
from lab import engines, haproxy, models
from lab.fleet import SHAPES, Lab
from lab.load import load

DECODE_SPEED, PREFILL_SPEED = 22, 700  # tokens a second, for the cost
LONGEST_ANSWER = 1000  # counted for the request without `max_tokens`, which its stop strings end far sooner
DEFAULT_LIMITS = {"bi100_first_token_ratio": 2, "bi100_token_time_ratio": 2}  # which the lab's inventory lifts

Result = dict[str, Any]


def roll(lab: Lab, lane: Lane, commands: Mapping[str, list[str]], release: Release) -> Verdict:
    for node in lab.nodes:
        node.vars["bi100_service_command"] = [*commands[node.name], *release.flags]
    lab.save()
    variables = {**DEFAULT_LIMITS, **SAFE.settings, **release.settings}
    if lane.whole:
        return by_playbook(lab, variables)
    return by_steps(lab, variables, release)


def tokens(log: str, block: int = 16) -> tuple[int, int]:
    """Return the prompt tokens that no earlier request had put into the cache, and the most that were asked for."""
    seen: set[tuple[int, int]] = set()
    uncached = generated = 0
    for most, listed in re.findall(r"Received request .*?max_tokens=(\d+).*?prompt_token_ids: (\[[^]]*])", log):
        prompt, chain = json.loads(listed), 0
        uncached += len(prompt)
        generated += min(int(most), LONGEST_ANSWER)
        for at in range(0, len(prompt) - block, block):
            chain = hash((chain, *prompt[at : at + block]))
            uncached -= block * ((at, chain) in seen)
            seen.add((at, chain))
    return uncached, generated


def result_of(lane: Lane, place: int, verdict: Verdict) -> Result:
    release = lane.releases[place]
    reasons = " ".join(finding["reason"] for finding in verdict.gate)
    return {
        "lane": lane.name,
        "place": place,
        "release": release.name,
        "bad": release.bad,
        "right": verdict.outcome in ((STOPPED, REFUSED) if release.bad else (PASSED,)),
        "outcome": verdict.outcome,
        "failed": [finding["name"] for finding in verdict.gate if finding["outcome"] == "failed"],
        "differences": [name for names in re.findall(r"bi100_accept=(\S+)\.", reasons) for name in names.split(",")],
        "not_judged": [finding["name"] for finding in verdict.gate if finding["outcome"] == "not_judged"],
        "apart": max(map(float, re.findall(r"within (\S+) in log", reasons)), default=0),
        "seconds": verdict.seconds,
        "load": round(os.getloadavg()[0] / len(os.sched_getaffinity(0)), 1),
        "message": verdict.message[:1500].strip(),
    }


def drive(lane: Lane, places: Sequence[int], options: argparse.Namespace) -> None:
    """Try the releases at these places in the lane, after the good one that comes before the first."""
    record = [place for place in range(places[0]) if not lane.releases[place].bad][-1:]
    with ExitStack() as stack:
        lab = stack.enter_context(Lab(stack.enter_context(tempfile.TemporaryDirectory())))
        if lane.engine:
            engines.add_nodes(lab, 1, lane.engine)
        else:
            model = {"model": str(models.embedding(SHAPES["cpu"]))} if lane.embeds else {}
            lab.up(start=False, **{"nodes": 1, "packages": options.packages, **model, **lane.lab})
        commands = {node.name: node.vars["bi100_service_command"] for node in lab.nodes}
        for number, place in enumerate([*record, *places]):
            if options.stopping:
                return
            result = result_of(lane, place, roll(lab, lane, commands, lane.releases[place]))
            if lane.name == "cost":
                result["tokens"] = tokens((lab["node1"].folder / "state/servers/node1/server.log").read_text())
            if place in places or not result["right"]:
                with options.log.open("a") as log:
                    print(json.dumps(result), file=log)
            if number == 0 and not result["right"]:  # the others would meet no record
                return
            if number == 0 and lane.balanced:
                balancer = stack.enter_context(haproxy.haproxy({node.name: node.port for node in lab.nodes}))
                stack.enter_context(load(balancer.port, clients=3, tokens=2, pause=0.1))
                for node in lab.nodes:
                    node.vars["bi100_haproxy_socket"] = str(balancer.socket)


def key(lane: Lane, place: int) -> tuple[str, str, int]:
    """Return what tells a release's results from others'. Only a good one may come twice in a lane."""
    release = lane.releases[place]
    return lane.name, release.name, -1 if release.bad else place


def logged(log: Path) -> dict[tuple[str, str, int], list[Result]]:
    """Return every try of each release, by its `key`."""
    tries: dict[tuple[str, str, int], list[Result]] = {}
    for result in map(json.loads, log.read_text().splitlines() if log.exists() else ()):
        place = -1 if result["bad"] else result["place"]
        tries.setdefault((result["lane"], result["release"], place), []).append(result)
    return tries


def tables(lanes: Sequence[Lane], log: Path) -> Iterator[str]:
    tries = logged(log)
    yield "| Lane | Release | Should be | Outcome | Failed checks and differences | Largest distance | Load a core |"
    yield "|---|---|---|---|---|---|---|"
    totals = []
    for lane in lanes:
        # A good release that begins a lane has nothing to be compared with, so it counts only if it fails.
        results = [tries.get(key(lane, place), []) for place in range(len(lane.releases))]
        if not lane.releases[0].bad and all(result["right"] for result in results[0]):
            del results[0]
        ran = [some for some in results if some]
        for last in (some[-1] for some in ran):
            should = "stopped" if last["bad"] else "passed"
            named = ", ".join(
                [*last["failed"], *(name for name in last["differences"][:4] if name not in last["failed"])]
            )
            cells = (should, last["outcome"], named, last["apart"], last["load"])
            yield f"| {lane.name} | `{last['release']}` | {' | '.join(map(str, cells))} |"
        right, at_first = (sum(some[at]["right"] for some in ran) for at in (-1, 0))
        not_run = len(results) - len(ran)
        totals.append(f"{lane.name}: {right} of {len(ran)} right, {at_first} at the first try; {not_run} not run.")
    yield ""
    yield from totals
    for last in (some[-1] for some in tries.values() if "tokens" in some[-1]):
        prompt, generated = last["tokens"]
        seconds = prompt / PREFILL_SPEED + generated / DECODE_SPEED
        counts = f"{prompt:,} uncached prompt tokens, and at most {generated:,} generated"
        yield f"The gate of {last['release']} takes {seconds:.0f} s: {counts}."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, required=True, help="gets a JSON line for each try")
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=[part for part in PARTS if part != "cuda"])
    parser.add_argument("--lanes", default="", help="only the lanes whose names match this pattern")
    parser.add_argument("--again", action="store_true", help="also try the releases whose last try went wrong")
    parser.add_argument("--show", action="store_true", help="try nothing, and print the log's tables")
    parser.add_argument("--jobs", type=int, default=1, help="lanes at a time; each keeps a core busy")
    parser.add_argument("--packages", default="", help="a PYTHONPATH for the nodes, if this Python lacks vLLM's needs")
    options = parser.parse_args(namespace=argparse.Namespace(stopping=False))
    for number in (signal.SIGINT, signal.SIGTERM):  # end after the present releases, and leave no server behind
        signal.signal(number, lambda *_: setattr(options, "stopping", True))
    lanes = [lane for part in options.parts for lane in PARTS[part]() if re.search(options.lanes, lane.name)]
    done = {name for name, tries in logged(options.log).items() if tries[-1]["right"] or not options.again}

    def run(lane: Lane) -> None:
        places = [place for place in range(len(lane.releases)) if key(lane, place) not in done]
        if places and not (options.show or options.stopping):
            drive(lane, places, options)

    with ThreadPoolExecutor(options.jobs) as pool:
        runs = [pool.submit(run, lane) for lane in lanes]
        while wait(runs, timeout=1).not_done:  # a signal that another thread takes wouldn't end a longer wait
            pass
    for ended in runs:
        ended.result()
    print("\n".join(tables(lanes, options.log)))
    tries = logged(options.log)
    wanted = [key(lane, place) for lane in lanes for place in range(len(lane.releases))]
    return 0 if all(name in tries and tries[name][-1]["right"] for name in wanted) else 1


if __name__ == "__main__":
    sys.exit(main())
