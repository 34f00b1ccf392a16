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

from benchmarks.gate_lanes import PARTS, SAFE, Candidate, Lane
from benchmarks.gate_rolling import PASSED, REFUSED, STOPPED, Ending, by_playbook, by_steps
from lab import engines, haproxy, models
from lab.fleet import SHAPES, Lab
from lab.load import load

DECODE_SPEED = 22  # tokens a second, for the cost
PREFILL_SPEED = 700
LONGEST_ANSWER = 1000  # counted for the request without `max_tokens`, which its stop strings end far sooner
DEFAULT_LIMITS = {"bi100_first_token_ratio": 2, "bi100_token_time_ratio": 2}  # which the lab's inventory lifts
ANY_PLACE = -1

Result = dict[str, Any]


def roll(lab: Lab, lane: Lane, commands: Mapping[str, list[str]], release: Candidate) -> Ending:
    """Put one release on the lab's nodes. `commands` has each node's command without the release's flags."""
    for node in lab.nodes:
        node.vars["bi100_service_command"] = [*commands[node.name], *release.flags]
    lab.save()
    variables = {**DEFAULT_LIMITS, **SAFE.settings, **release.settings}
    if lane.whole:
        return by_playbook(lab, variables)
    return by_steps(lab, variables, release)


def tokens(log: str, block: int = 16) -> tuple[int, int]:
    """Return the prompt tokens that no earlier request had put into the cache, and the most that were asked for."""
    cached_prefixes: set[int] = set()
    uncached = 0
    generated = 0
    for most, listed in re.findall(r"Received request .*?max_tokens=(\d+).*?prompt_token_ids: (\[[^]]*])", log):
        prompt = json.loads(listed)
        uncached += len(prompt)
        generated += min(int(most), LONGEST_ANSWER)
        prefix = 0  # a hash of the prompt so far
        for start in range(0, len(prompt) - block, block):
            prefix = hash((prefix, *prompt[start : start + block]))
            if prefix in cached_prefixes:
                uncached -= block
            cached_prefixes.add(prefix)
    return uncached, generated


def result_of(lane: Lane, place: int, ending: Ending) -> Result:
    """Return the log's line for one try of the release at this place in the lane."""
    release = lane.releases[place]
    reasons = " ".join(finding["reason"] for finding in ending.gate)
    right_outcomes = (STOPPED, REFUSED) if release.bad else (PASSED,)
    return {
        "lane": lane.name,
        "place": place,
        "release": release.name,
        "bad": release.bad,
        "right": ending.outcome in right_outcomes,
        "outcome": ending.outcome,
        "failed": [finding["name"] for finding in ending.gate if finding["outcome"] == "failed"],
        "differences": [name for names in re.findall(r"bi100_accept=(\S+)\.", reasons) for name in names.split(",")],
        "not_judged": [finding["name"] for finding in ending.gate if finding["outcome"] == "not_judged"],
        "apart": max(map(float, re.findall(r"within (\S+) in log", reasons)), default=0),
        "seconds": ending.seconds,
        "load": round(os.getloadavg()[0] / len(os.sched_getaffinity(0)), 1),
        "message": ending.message[:1500].strip(),
    }


def add_nodes(lab: Lab, lane: Lane, packages: str) -> None:
    """Make the lane's nodes, without starting their servers."""
    if lane.engine:
        engines.add_nodes(lab, 1, lane.engine)
        return
    given = {"nodes": 1, "packages": packages, **lane.lab}
    if lane.embeds:
        given["model"] = str(models.embedding(SHAPES["cpu"]))
    lab.up(start=False, **given)


def drive(lane: Lane, places: Sequence[int], options: argparse.Namespace) -> None:
    """Try the releases at these places in the lane, after the good one that comes before the first."""
    earlier_good = [place for place in range(places[0]) if not lane.releases[place].bad]
    with ExitStack() as stack:
        lab = stack.enter_context(Lab(stack.enter_context(tempfile.TemporaryDirectory())))
        add_nodes(lab, lane, options.packages)
        commands = {node.name: node.vars["bi100_service_command"] for node in lab.nodes}
        for number, place in enumerate([*earlier_good[-1:], *places]):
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
    return lane.name, release.name, ANY_PLACE if release.bad else place


def logged(log: Path) -> dict[tuple[str, str, int], list[Result]]:
    """Return every try of each release, by its `key`."""
    tries: dict[tuple[str, str, int], list[Result]] = {}
    for result in map(json.loads, log.read_text().splitlines() if log.exists() else ()):
        place = ANY_PLACE if result["bad"] else result["place"]
        tries.setdefault((result["lane"], result["release"], place), []).append(result)
    return tries


def tries_in(lane: Lane, log: Path) -> list[list[Result]]:
    """Return the tries of each release that counts.

    A good release that begins a lane has nothing to be compared with, so it counts only if it fails.
    """
    tries = logged(log)
    by_release = [tries.get(key(lane, place), []) for place in range(len(lane.releases))]
    first_is_only_a_record = not lane.releases[0].bad and all(result["right"] for result in by_release[0])
    return by_release[1:] if first_is_only_a_record else by_release


def table_row(result: Result) -> str:
    should_be = STOPPED if result["bad"] else PASSED
    names = dict.fromkeys([*result["failed"], *result["differences"][:4]])
    cells = [result["lane"], f"`{result['release']}`", should_be, result["outcome"], ", ".join(names)]
    cells += [str(result["apart"]), str(result["load"])]
    return f"| {' | '.join(cells)} |"


def total(lane: Lane, by_release: Sequence[Sequence[Result]]) -> str:
    """Return a sentence on how many of the lane's releases ended as they should."""
    ran = [tries for tries in by_release if tries]
    right = len([tries for tries in ran if tries[-1]["right"]])
    right_at_first = len([tries for tries in ran if tries[0]["right"]])
    not_run = len(by_release) - len(ran)
    return f"{lane.name}: {right} of {len(ran)} right, {right_at_first} at the first try; {not_run} not run."


def cost(result: Result) -> str:
    """Return a sentence on how long this gate would take on a card."""
    prompt, generated = result["tokens"]
    seconds = prompt / PREFILL_SPEED + generated / DECODE_SPEED
    counts = f"{prompt:,} uncached prompt tokens, and at most {generated:,} generated"
    return f"The gate of {result['release']} takes {seconds:.0f} s: {counts}."


def tables(lanes: Sequence[Lane], log: Path) -> Iterator[str]:
    """Yield the lines of a table of each release's last try, and then each lane's total and the costs."""
    yield "| Lane | Release | Should be | Outcome | Failed checks and differences | Largest distance | Load a core |"
    yield "|---|---|---|---|---|---|---|"
    for lane in lanes:
        yield from (table_row(tries[-1]) for tries in tries_in(lane, log) if tries)
    yield ""
    for lane in lanes:
        yield total(lane, tries_in(lane, log))
    yield from (cost(tries[-1]) for tries in logged(log).values() if "tokens" in tries[-1])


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
