"""Two ways to put a release before the gate of a lab: with site.yml whole, or with only the node's own steps."""

import json
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ansible_collections.bi100.fleet.plugins.module_utils._base.names import UNREADABLE
from ansible_collections.bi100.fleet.plugins.module_utils._base.settings import Settings
from ansible_collections.bi100.fleet.plugins.module_utils._base.vocabulary import Step
from ansible_collections.bi100.fleet.plugins.module_utils._probing.records import ProbeRecord
from ansible_collections.bi100.fleet.plugins.module_utils._steps import cycle, plan
from ansible_collections.bi100.fleet.plugins.module_utils._steps.node import Node
from ansible_collections.bi100.fleet.plugins.module_utils._steps.request import attempt
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches import catalog

from benchmarks.gate_lanes import Candidate
from lab.cache import ROOT
from lab.fleet import Lab

PASSED = "passed"
STOPPED = "stopped"
REFUSED = "refused"
BROKEN = "broken"  # something other than the plan or the gate ended the release, which proves nothing
_RUN = "benchmark"


@dataclass(frozen=True)
class Ending:
    """How the try of one release ended."""

    outcome: str
    gate: list[dict[str, str]] = field(default_factory=list)  # the canary's findings
    seconds: float = 0  # of that gate
    message: str = ""


def by_playbook(lab: Lab, variables: Mapping[str, Any]) -> Ending:
    """Run site.yml. A release only counts as stopped if the canary was rolled back, and no node has it."""
    report = lab.folder / "reports/latest.json"
    extra = json.dumps({**variables, "bi100_report_dir": str(report.parent)})
    command = [sys.executable, "-m", "ansible.cli.playbook", "-i", str(lab.inventory), "site.yml", "-e", extra]
    report.unlink(missing_ok=True)
    run = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if not report.exists():
        return Ending(BROKEN, message=f"site.yml left no report:\n{run.stdout[-2000:]}{run.stderr[-2000:]}")
    nodes = json.loads(report.read_text())["nodes"]
    canary = nodes["node1"]
    outcomes = {node["outcome"] for node in nodes.values()}
    gate = canary.get("gate", [])
    failed_a_check = any(finding["outcome"] == "failed" for finding in gate)
    if outcomes == {"upgraded"}:
        outcome = PASSED
    elif canary["outcome"] == "rolled_back" and failed_a_check and "upgraded" not in outcomes:
        outcome = STOPPED
    elif canary["outcome"] == "refused":
        outcome = REFUSED
    else:
        outcome = BROKEN
    gates = [step for step in canary.get("steps", ()) if step["step"] == "smoke" and step["target"] == "inventory"]
    seconds = max((step["seconds"] or 0 for step in gates), default=0)
    return Ending(outcome, gate, seconds, " ".join(node.get("message", "") for node in nodes.values()))


def by_steps(lab: Lab, variables: Mapping[str, Any], release: Candidate) -> Ending:
    """Plan, patch, start and gate the lab's first node in this process, and keep a good release that passes.

    Nothing is rolled back: the next release replaces the files and the server, and meets the same last good record.
    The kernel `safe` is the fallback, so it gets no probe, unless an earlier release's probe must be replaced.
    """
    node = _with_the_engines_answer(_node({**lab.nodes[0].vars, **variables}, release.canary))
    if release.plans:
        planning = replace(node, planning=True)
        planned = attempt(planning, plan.survey, stores=False)
        if planned.get("failed"):
            return Ending(REFUSED, message=planned["msg"])
        answers = planned["engine_answers"]
        node = replace(node, settings=node.settings.changed({"engine_answers": answers}))
    was_probed = ProbeRecord.read(node.store) != ProbeRecord()
    needs_probe = was_probed or variables["bi100_prefill_kernels"] != ["safe"]
    probe = [Step.PROBE] if needs_probe else []
    keep = [] if release.bad else [Step.KEEP_RELEASE]  # or its flaw would count against the next one
    ask_old = [Step.ASK_OLD_SERVER] if release.asks_old else []
    steps = [Step.LOCK, *ask_old, Step.STOP, Step.PATCH, *probe, Step.START, Step.GATE, *keep]
    results = cycle.perform(node, steps, check_mode=False)
    gate: dict[str, Any] = next((result for result in results if result["step"] == Step.GATE.value), {})
    last = results[-1]
    findings = gate.get("gate", [])
    if not last.get("failed"):
        outcome = PASSED
    elif any(finding["outcome"] == "failed" for finding in findings):
        outcome = STOPPED
    else:
        outcome = BROKEN
    return Ending(outcome, findings, gate.get("seconds", 0), last.get("msg", ""))


def _node(variables: Mapping[str, Any], canary: bool) -> Node:
    """Return the node as a module gets it, with what the actions add to the settings."""
    given = {**specs.DEFAULTS, **variables}
    settings = {name.removeprefix("bi100_"): value for name, value in given.items() if name.startswith("bi100_")}
    call = {"name": "node1", "run": _RUN, "locked": True, "selection": catalog.select(given)}
    stamp = {"rollout": _RUN, "time": 0}
    locking = {"holder": {**UNREADABLE, "run": _RUN}, "stale": "", "pending": True, "stamp": stamp}
    probing = {"hung": [], "card_script": (ROOT / "files/engine/cards.py").read_text()}
    return Node(Settings(settings | call | locking | probing | {"is_canary": canary}))


def _with_the_engines_answer(node: Node) -> Node:
    """Reuse what the engine made of the same command. After any site patch, a rollout would ask it again."""
    planning = replace(node, planning=True)
    known = planning.invocation and planning.engine_config.any_answer(planning.invocation)
    if not known:
        return node
    answer = replace(known, tree=planning.tree(planning.plan))
    return replace(node, settings=node.settings.changed({"engine_answers": [answer.dump()]}))
