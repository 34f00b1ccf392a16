"""Whether a node still is what the last rollout left. Reads only, and asks the server for nothing but /health."""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from .._base.store import fingerprint
from .._base.text import first_few
from .._gate import evidence
from .._patching.patcher import ZERO, Plan
from .._probing.records import ProbeRecord
from .._serving.census import is_engine
from .._serving.service import Running, RunningRecord
from . import baselines
from .node import UNSETTLED, Node
from .progress import Progress


def audit(node: Node) -> dict[str, Any]:
    """A node in maintenance may be in any state, and is only noted."""
    progress = Progress(node)
    if maintenance := progress.record().maintenance:
        return {"maintenance": maintenance, "findings": [], "kernels": ""}
    summary, probe = node.plan.summary(), ProbeRecord.read(node.store)
    running = _running(node)
    records = node.runtime.evidence(node.service.processes(running.process)) if running.process else []
    silence = "no evidence of a prefill since it started" if running.process else "no server"
    ranks = [evidence.Evidence.load(each) for each in records]
    prefill = (evidence.summary(ranks) if ranks else evidence.Prefill(silence)).dump()
    good = node.releases.last_good
    # Kernels that were chosen afresh since, by the role `probe` alone, aren't held against that smoke.
    smoked = good.smoke.get("prefill", {}) if good and good.probe.get("key", "") == probe.key else {}
    findings = [*_files(summary), *_work(node), *_service(node, running), *_fallbacks(smoked, prefill)]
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


def _running(node: Node) -> Running:
    running = node.running() if node.declared.managed or node.place.settings.service_port else Running()
    return Running() if running.process and not (running.ours or is_engine(running.process)) else running


def _patches(plan: Plan) -> dict[str, Mapping[str, str]]:
    """As committed, except for those whose files have changed since."""
    statuses = dict(plan.committed_statuses)
    for each in plan.trees:
        for patch in each.patches:
            if patch.written_paths().intersection(each.lost):
                statuses[patch.name] = {"state": "absent", "reason": "lost"}
            if patch.written_paths().intersection(each.edited):
                statuses[patch.name] = {"state": "drifted", "reason": "edited by hand"}
    return statuses


def _listed(paths: list[str]) -> str:
    return first_few(paths, 3, more="more files")


def _files(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if summary["drift"]:
        yield "drift", f"Someone edited {_listed(summary['drift'])} by hand. plan.yml shows the difference."
    if summary["lost"]:
        yield "lost", f"The patches of {_listed(summary['lost'])} are gone, as after a reinstall. Run site.yml."


def _work(node: Node) -> Iterator[tuple[str, str]]:
    step = Progress(node).step()
    if node.plan.interrupted:
        yield "unfinished", "A transaction was interrupted. Run site.yml."
    elif step:
        yield "unfinished", f"A rollout stands at `{step}`. If it has ended, run site.yml to resume."


def _service(node: Node, running: Running) -> Iterator[tuple[str, str]]:
    """A patched node whose settings name no server, and on which we never started one, needs none."""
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


def _fallbacks(smoked: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Ranks that have left Triton, or a fused kernel for the last resort."""
    then = {rank["rank"]: rank for rank in smoked.get("ranks", ())}
    fallen = [
        f"rank {rank['rank']} from {then[rank['rank']]['kernel']} to {rank['kernel']} ({rank['reason']})"
        for rank in now["ranks"]
        if rank["path"] == "fallback" and rank["kernel"] != then.get(rank["rank"], rank)["kernel"]
    ]
    if fallen:
        yield "fell_back", f"Since its smoke it has fallen back: {'; '.join(fallen)}."
