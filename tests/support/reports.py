"""A lab run's report of format 1, and made-up fleets of any size grown from it."""

import copy
import json
import random
from pathlib import Path

from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import report

LOG = "The server exited while starting. The end of its log:\nINFO Loading model weights\nRuntimeError: out of memory"


def kept():
    return json.loads(Path(__file__).with_name("report_format_1.json").read_text())


def _record(node, start, chance):
    """What the ledger holds after the upgrade of a node with four ranks."""
    record = {**copy.deepcopy(node), "done": "inventory"}
    record["prefill"]["ranks"] = [{**node["prefill"]["ranks"][0], "rank": rank} for rank in range(4)]
    record["before"]["first_token_s"] = chance.uniform(1.4, 1.8)
    record["smoke"]["first_token_s"] = chance.uniform(0.6, 1.1)
    for step in record["steps"]:
        seconds = step["seconds"] * chance.uniform(8, 12)
        step.update(started=start, finished=(start := start + seconds))
    return record


def _spoil(records, wave):
    """One wave with each way of going wrong."""
    stranded, undone, mixed, *cut_off = (records[name] for name in wave[:15])
    error = {"kind": "failure", "message": LOG}
    stranded.update(error=error, rollback_error="Card 2 is wedged.", begun=True, drained=True, done="")
    undone.update(error=error, begun=True, done="last_good")
    for step in undone["steps"][-6:]:
        step["target"] = "last_good"
    mixed["prefill"].update(path="mixed", reason="rank 2: triton_paged: error (while serving: out of resources)")
    mixed["prefill"]["ranks"][2].update(path="fallback", kernel="safe", reason="error (while serving)")
    for record in cut_off:
        record.update(error={"kind": "unreachable", "message": "Can't be reached: no route to host"}, done="")
    for record in (stranded, *cut_off):
        del record["smoke"], record["prefill"], record["steps"][8:]


def fleet(size, failures=False):
    """The arguments of `report.build`. With `failures`, the last wave but one goes wrong, and the last never starts."""
    chance, run = random.Random(0), kept()
    names = [f"gpu-{number:03}" for number in range(1, size + 1)]
    waves = [names[:1], *(names[at : at + size // 5] for at in range(1, size, size // 5))]
    records, start = {}, run["started"]
    for wave in waves:
        for name in wave:
            records[name] = _record(run["nodes"]["node2" if chance.random() < 0.2 else "node1"], start, chance)
        start = max(records[name]["steps"][-1]["finished"] for name in wave)
    if failures:
        _spoil(records, waves[-2])
        for name in waves[-1]:
            absent = {patch: {"state": "absent", "reason": ""} for patch in records[name]["patches"]}
            found = {key: records[name][key] for key in ("installs", "plan")}
            records[name] = {**found, "generation": "0", "patches": absent}
    return run["run"], run["started"], records, waves, f"{waves[-2][0]} failed." if failures else ""


def large(size, failures=False):
    found = report.build(*fleet(size, failures))
    ends = (step["finished"] for node in found["nodes"].values() for step in node.get("steps", ()))
    return {**found, "finished": max(ends)}
