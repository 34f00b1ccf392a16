"""A lab run's report of format 1, and made-up fleets of any size grown from it."""

import copy
import json
import random
from dataclasses import replace
from pathlib import Path

from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import report
from ansible_collections.bi100.fleet.plugins.plugin_utils._rollout.state import Error, HostRun, Phase, Survey

LOG = "The server exited while starting. The end of its log:\nINFO Loading model weights\nRuntimeError: out of memory"


def kept():
    return json.loads(Path(__file__).with_name("report_format_1.json").read_text())


def gated():
    """That report, with what later ones may also have."""
    found = kept()
    first, second = found["nodes"].values()
    chat = {"name": "chat", "outcome": "passed", "reason": "It answered."}
    first["gate"] = [chat, {"name": "speed", "outcome": "not_judged", "reason": "There is no baseline."}]
    second["gate"] = [chat, {"name": "speed", "outcome": "failed", "reason": "It is 5 times slower."}]
    second["rollback_gate"] = [{"name": "speed", "outcome": "passed", "reason": "As before."}]
    rank = {"rank": 0, "path": "fallback", "kernel": "blocks", "reason": "past the limit", "calls": {"blocks": 8}}
    second["decode"] = {"path": "fallback", "kernel": "blocks", "reason": "past the limit", "ranks": [rank]}
    second["smoke"]["timers"] = {"prefill": {"count": 3, "total_ms": 1500}}
    return found


def host(name, node, **fields):
    """The host that a report shows as `node`."""
    shown = {key: value for key, value in node.items() if key not in ("outcome", "message", "wave")}
    plan = node.get("plan", {})
    return HostRun(name, survey=Survey(plan.get("pending", False), plan.get("reasons", ())), shown=shown, **fields)


def _record(node, start, chance):
    """An upgraded node with four ranks."""
    record = copy.deepcopy(node)
    record["prefill"]["ranks"] = [{**node["prefill"]["ranks"][0], "rank": rank} for rank in range(4)]
    record["before"]["first_token_s"] = chance.uniform(1.4, 1.8)
    record["smoke"]["first_token_s"] = chance.uniform(0.6, 1.1)
    for step in record["steps"]:
        seconds = step["seconds"] * chance.uniform(8, 12)
        step.update(started=start, finished=(start := start + seconds))
    return record


def _spoil(hosts, wave):
    """One wave with each way of going wrong."""
    stranded, undone, mixed, *cut_off = (hosts[name].shown for name in wave[:15])
    error, lost = Error("failure", LOG), Error("unreachable", "Can't be reached: no route to host")
    wedged = {"rollback_error": "Card 2 is wedged.", "phase": Phase.CHANGING}
    hosts[wave[0]] = replace(hosts[wave[0]], error=error, reached="", **wedged)
    hosts[wave[1]] = replace(hosts[wave[1]], error=error, reached="last_good")
    hosts.update({name: replace(hosts[name], error=lost, reached="", phase=Phase.LOCKED) for name in wave[3:15]})
    for step in undone["steps"][-6:]:
        step["target"] = "last_good"
    mixed["prefill"].update(path="mixed", reason="rank 2: triton_paged: error (while serving: out of resources)")
    mixed["prefill"]["ranks"][2].update(path="fallback", kernel="safe", reason="error (while serving)")
    for record in (stranded, *cut_off):
        del record["smoke"], record["prefill"], record["steps"][8:]


def fleet(size, failures=False):
    """The arguments of `report.build`. With `failures`, the last wave but one goes wrong, and the last never starts."""
    chance, run = random.Random(0), kept()
    names = [f"gpu-{number:03}" for number in range(1, size + 1)]
    waves = [names[:1], *(names[at : at + size // 5] for at in range(1, size, size // 5))]
    hosts, start = {}, run["started"]
    for wave in waves:
        for name in wave:
            node = _record(run["nodes"]["node2" if chance.random() < 0.2 else "node1"], start, chance)
            hosts[name] = host(name, node, phase=Phase.DONE, reached="inventory")
        start = max(hosts[name].shown["steps"][-1]["finished"] for name in wave)
    if failures:
        _spoil(hosts, waves[-2])
        for name in waves[-1]:
            absent = {patch: {"state": "absent", "reason": ""} for patch in hosts[name].shown["patches"]}
            found = {key: hosts[name].shown[key] for key in ("installs", "plan")}
            hosts[name] = host(name, {**found, "generation": "0", "patches": absent})
    return run["run"], run["started"], [*hosts.values()], waves, f"{waves[-2][0]} failed." if failures else ""


def large(size, failures=False):
    found = report.build(*fleet(size, failures))
    ends = (step["finished"] for node in found["nodes"].values() for step in node.get("steps", ()))
    return {**found, "finished": max(ends)}
