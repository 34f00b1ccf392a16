"""Decide whether a server may serve: send what is safe to send, and read what its workers recorded."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .._base.errors import Failure, SettingsError
from .._base.procs import Process
from .._base.settings import fill
from .._gate import checks, evidence
from .._gate.evidence import Evidence, Prefill
from .._gate.records import Failed, GateSettings, Observed, SmokeRecord
from .._gate.requests import Smoke
from .._probing.records import ProbeRecord
from .._serving.command import is_vllm
from .._serving.facts import Facts, Shapes
from .._serving.service import describe
from .node import UNSETTLED, Node


def verify(node: Node, compare: bool) -> dict[str, Any]:
    """`compare` also holds the answers against the last good record, as a rollout does."""
    if node.on_disk == UNSETTLED:
        paths = ", ".join(path for each in node.plan.trees for path in (*each.edited, *each.lost))
        raise Failure(f"The files are not those of generation {node.plan.current}: {paths}. Run plan.yml.")
    result = {key: node.plan.summary()[key] for key in ("generation", "patches", "installs")}
    result.update(checks=ProbeRecord.read(node.store).checks, prefill=Prefill().dump(), smoke={})
    try:
        process = _process(node)
        result["serving"] = bool(process)
        observed = _send(node, process, result) if process else Observed()
        good = node.releases.last_good if compare else None
        for check in [checks.cached] if node.release else checks.CHECKS:
            outcome = check(observed, fill(SmokeRecord, good.smoke if good else {}), node.settings.read(GateSettings))
            if isinstance(outcome, Failed):
                raise Failure(outcome.reason)
    except Failure as failure:
        failure.details.update(result)
        raise
    return result


def _process(node: Node) -> Process | None:
    """The server, if there should be one. It must run the files that are on disk."""
    if not node.launch.managed and not (node.place.settings.service_port and not node.release):
        return None
    running = node.running()
    if not running.process:
        raise Failure(f"Nothing listens on port {node.launch.port}.")
    if node.launch.managed:
        node.service.check_may_stop(running, take_over=True)
        if running.generation != node.on_disk:
            raise Failure(
                f"Process {running.process.pid} ({describe(running.process)}) is older than its files, so no request "
                "was sent. Run site.yml to restart it."
            )
    return running.process


def _send(node: Node, process: Process, result: dict[str, Any]) -> Observed:
    service, facts = node.service, node.facts_of(process)
    smoke = Smoke(service.client, node.settings.read(GateSettings).request_timeout)
    position = service.manager.log_position()
    try:
        served = smoke.model()
        if node.dispatches() and node.launch.managed:
            observed = _prefill(node, process, smoke, served, facts or _assumed(node, served))
        elif facts.chunked if facts else is_vllm(process.command()):
            observed = Observed(prefill=Prefill("unpatched, and sent no request: with chunked prefill one can kill it"))
        else:
            observed = Observed(smoke.short(served), Prefill("no prefill_dispatch"))
        if not (process.alive() and service.client.healthy()):
            raise Failure("The server didn't survive its requests.")
    except SettingsError:
        raise
    except Failure as failure:
        raise service.with_log(failure) from None
    shown = {key: value for key, value in vars(observed.smoke).items() if value}
    timers = evidence.timers(service.manager.log(position))
    result.update(prefill=observed.prefill.dump(), smoke={**shown, "timers": timers})
    return observed


def _assumed(node: Node, served: dict[str, Any]) -> Facts:
    """Of a server that can't be asked, and whose shapes bi100_model gives."""
    return Facts("", served["name"], "", 1, True, False, None, node.shapes() or Shapes())


def _prefill(node: Node, process: Process, smoke: Smoke, served: dict[str, Any], facts: Facts) -> Observed:
    workers = node.service.processes(process)
    before = [fill(Evidence, each) for each in node.runtime.evidence(workers)]
    observed = smoke.full(served, facts, node.settings.read(GateSettings).compile_timeout)
    after = [fill(Evidence, each) for each in node.runtime.evidence(workers)]
    prefill = evidence.prefill(before, after, facts.ranks, node.on_disk)
    if prefill.path == "unknown" and not (facts.prefix_caching or facts.chunked):
        reason = "no request reaches forward_prefix without --enable-chunked-prefill or --enable-prefix-caching"
        prefill = replace(prefill, reason=reason)
    return replace(observed, prefill=prefill, dispatches=True)
