"""Decide whether a server may serve: send what is safe to send, and read what its workers recorded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .._base.errors import Failure, SettingsError
from .._base.procs import Process
from .._gate import answers, evidence
from .._gate.requests import Smoke
from .._probing.records import ProbeRecord
from .._serving.command import is_vllm
from .._serving.facts import Facts, Shapes
from .._serving.service import describe
from .node import UNSETTLED, Node


@dataclass(frozen=True)
class GateSettings:
    expect_path: str
    request_timeout: float
    compile_timeout: float
    logprob_tolerance: float
    first_token_ratio: float


def verify(node: Node, compare: bool) -> dict[str, Any]:
    """`compare` also holds the answers against the last good record, as a rollout does."""
    if node.on_disk == UNSETTLED:
        paths = ", ".join(path for each in node.plan.trees for path in (*each.edited, *each.lost))
        raise Failure(f"The files are not those of generation {node.plan.current}: {paths}. Run plan.yml.")
    result = {key: node.plan.summary()[key] for key in ("generation", "patches", "installs")}
    result.update(checks=ProbeRecord.read(node.store).checks, prefill=evidence.unknown("no server"), smoke={})
    try:
        process = _process(node)
        result["serving"] = bool(process)
        if process:
            _send(node, process, result)
        if not node.release:
            _expect(node, result["prefill"])
        if compare and not node.release:
            settings, good = node.settings.read(GateSettings), node.releases.last_good
            limits = settings.logprob_tolerance, settings.first_token_ratio
            answers.judge(result["smoke"], dict(good.smoke) if good else {}, *limits)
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


def _send(node: Node, process: Process, result: dict[str, Any]) -> None:
    service, facts = node.service, node.facts_of(process)
    smoke = Smoke(service.client, node.settings.read(GateSettings).request_timeout)
    position = service.manager.log_position()
    try:
        served = smoke.model()
        if node.dispatches() and node.launch.managed:
            _prefill(node, process, smoke, served, facts or _assumed(node, served), result)
        elif facts.chunked if facts else is_vllm(process.command()):
            result["prefill"] = evidence.unknown("unpatched, and sent no request: with chunked prefill one can kill it")
        else:
            result.update(smoke=smoke.short(served), prefill=evidence.unknown("no prefill_dispatch"))
        if not (process.alive() and service.client.healthy()):
            raise Failure("The server didn't survive its requests.")
    except SettingsError:
        raise
    except Failure as failure:
        raise service.with_log(failure) from None
    result["smoke"]["timers"] = evidence.timers(service.manager.log(position))


def _assumed(node: Node, served: dict[str, Any]) -> Facts:
    """Of a server that can't be asked, and whose shapes bi100_model gives."""
    return Facts("", served["name"], "", 1, True, False, None, node.shapes() or Shapes())


def _prefill(
    node: Node, process: Process, smoke: Smoke, served: dict[str, Any], facts: Facts, result: dict[str, Any]
) -> None:
    workers, settings = node.service.processes(process), node.settings.read(GateSettings)
    before = node.runtime.evidence(workers)
    result["smoke"] = smoke.full(served, facts, settings.logprob_tolerance, settings.compile_timeout)
    after = node.runtime.evidence(workers)
    result["prefill"] = evidence.prefill(before, after, facts.ranks, node.on_disk)
    if result["prefill"]["path"] == "unknown" and not (facts.prefix_caching or facts.chunked):
        result["prefill"]["reason"] = (
            "no request reaches forward_prefix without --enable-chunked-prefill or --enable-prefix-caching"
        )


def _expect(node: Node, prefill: dict[str, Any]) -> None:
    expected = node.settings.read(GateSettings).expect_path
    if prefill["path"] == "unknown" and node.dispatches() and node.launch.managed:
        raise Failure(f"The prefill path is unknown: {prefill['reason']}.")
    if expected not in ("any", prefill["path"]):
        raise Failure(f"bi100_expect_path is {expected}, but the path is {prefill['path']}: {prefill['reason']}.")
