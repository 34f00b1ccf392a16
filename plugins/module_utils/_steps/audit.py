"""Check whether a node is still as the last rollout left it. Reads only, and requests only /health from the server.

A generation is the hash of the patched files. Evidence is the record in which each worker says which kernels it ran.
"""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from .._base.store import fingerprint
from .._base.text import first_few
from .._gate import evidence
from .._patching.patcher import ZERO, Plan
from .._probing.records import ProbeRecord
from .._serving.list_servers import is_engine
from .._serving.service import Running, RunningRecord
from . import baselines
from .node import UNSETTLED, Node
from .progress import Progress


def audit(node: Node) -> dict[str, Any]:
    """Return the node's state, and a finding for each way in which it differs from what the last rollout left.

    A node in maintenance may be in any state, so it is reported as in maintenance, without findings.
    """
    progress = Progress(node)
    if maintenance := progress.record().maintenance:
        return {"maintenance": maintenance, "findings": [], "kernels": ""}
    summary = node.plan.summary()
    probe = ProbeRecord.read(node.store)
    running = _running_server(node)
    records = node.runtime.evidence(node.service.processes(running.process)) if running.process else []
    why_no_evidence = "no evidence of a prefill since it started" if running.process else "no server"
    ranks = [evidence.Evidence.load(record) for record in records]
    prefill = (evidence.summary(ranks) if ranks else evidence.Prefill(why_no_evidence)).dump()
    last_good = node.releases.last_good
    # If the role `probe` has chosen kernels anew since the gate, a changed kernel is no finding.
    prefill_at_gate = {}
    if last_good and last_good.probe.get("key", "") == probe.key:
        prefill_at_gate = last_good.smoke.get("prefill", {})
    findings = [
        *_files(summary),
        *_unfinished_work(node),
        *_service(node, running),
        *_fallbacks(prefill_at_gate, prefill),
    ]
    return {
        "generation": node.plan.current,
        "patches": _patches(node.plan),
        **{key: summary[key] for key in ("installs", "drift", "lost")},
        "checks": probe.checks,
        "prefill": prefill,
        "decode": evidence.decode(ranks).dump(),
        "findings": [{"kind": kind, "message": message} for kind, message in findings],
        "left_out": progress.left_out(),
        "maintenance": None,
        "kernels": fingerprint(sorted(probe.verdicts())),
    }


def _running_server(node: Node) -> Running:
    """Return the server on the node's port. A program that is neither ours nor an engine counts as none."""
    if not (node.declared.managed or node.place.settings.service_port):
        return Running()
    running = node.running()
    if running.process and not (running.ours or is_engine(running.process)):
        return Running()
    return running


def _patches(plan: Plan) -> dict[str, Mapping[str, str]]:
    """Return each patch's status from the manifest, corrected where its files have been replaced or edited since."""
    statuses = dict(plan.committed_statuses)
    for tree in plan.trees:
        for patch in tree.patches:
            if patch.written_paths().intersection(tree.lost):
                statuses[patch.name] = {"state": "absent", "reason": "lost"}
            if patch.written_paths().intersection(tree.edited):
                statuses[patch.name] = {"state": "drifted", "reason": "edited by hand"}
    return statuses


def _list_paths(paths: list[str]) -> str:
    return first_few(paths, 3, more="more files")


def _files(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the findings on patched files that were edited or replaced."""
    if summary["drift"]:
        yield "drift", f"Someone edited {_list_paths(summary['drift'])} by hand. plan.yml shows the difference."
    if summary["lost"]:
        yield "lost", f"The patches of {_list_paths(summary['lost'])} are gone, as after a reinstall. Run site.yml."


def _unfinished_work(node: Node) -> Iterator[tuple[str, str]]:
    """Yield the finding on a transaction or rollout that wasn't finished."""
    step = Progress(node).step()
    if node.plan.interrupted:
        yield "unfinished", "A transaction was interrupted. Run site.yml."
    elif step:
        yield "unfinished", f"A rollout stands at `{step}`. If it has ended, run site.yml to resume."


def _service(node: Node, running: Running) -> Iterator[tuple[str, str]]:
    """Yield the findings on the node's server.

    A missing server is no finding on a node where we only patch files: its settings name no server, and we never
    started one.
    """
    if not running.process:
        if not node.plan.trees:
            yield (
                "error",
                f"{node.place.settings.python} finds no vLLM. Check bi100_python, and PYTHONPATH in bi100_env.",
            )
        files_only = node.declared.blank and node.plan.current != ZERO and not RunningRecord.read(node.store).launch
        if node.declared.managed and not files_only:
            state = "is still loading" if running.loading else "doesn't run"
            yield "not_serving", f"The server of port {node.launch.port} {state}."
        return
    if not node.service.client.healthy():
        yield "not_serving", f"Process {running.process.pid} fails /health."
    if running.generation not in (node.plan.current, UNSETTLED):
        yield "stale_process", f"Process {running.process.pid} is older than its files. Run site.yml to restart it."
    if baselines.model_changed(node, running.process):
        yield (
            "model_changed",
            "The model's files have changed since its last rollout. Run site.yml to load and judge them.",
        )


def _fallbacks(at_gate: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a finding if a rank now runs a fallback kernel, and ran a different kernel at the gate."""
    ranks_at_gate = {rank["rank"]: rank for rank in at_gate.get("ranks", ())}
    fallen = []
    for rank in now["ranks"]:
        earlier = ranks_at_gate.get(rank["rank"])
        if earlier and rank["path"] == "fallback" and rank["kernel"] != earlier["kernel"]:
            fallen.append(f"rank {rank['rank']} from {earlier['kernel']} to {rank['kernel']} ({rank['reason']})")
    if fallen:
        yield "fell_back", f"Since its gate it has fallen back: {'; '.join(fallen)}."
