"""Decide whether a server may serve: send what is safe to send, and read what its workers recorded."""

from __future__ import annotations

from typing import Any

from .._base.errors import Failure, SettingsError
from .._base.procs import Process
from .._gate import answers, evidence
from .._gate.requests import Smoke
from .._serving import shapes
from .._serving.flags import Flags
from .._serving.service import describe
from .server import UNSETTLED, Server


def verify(server: Server, compare: bool) -> dict[str, Any]:
    """`compare` also holds the answers against the last good record, as a rollout does."""
    if server.on_disk == UNSETTLED:
        paths = ", ".join(path for each in server.plan.trees for path in (*each.edited, *each.lost))
        raise Failure(f"The files are not those of generation {server.plan.current}: {paths}. Run plan.yml.")
    result = {key: server.plan.summary()[key] for key in ("generation", "patches", "installs")}
    result.update(checks=server.store.load("probe").get("checks", {}), prefill=evidence.unknown("no server"), smoke={})
    try:
        process = _process(server)
        result["serving"] = bool(process)
        if process:
            _send(server, process, result)
        if not server.node.release:
            _expect(server, result["prefill"])
        if compare and not server.node.release:
            limits = server.settings["logprob_tolerance"], server.settings["first_token_ratio"]
            answers.judge(result["smoke"], server.node.releases.last_good().get("smoke", {}), *limits)
    except Failure as failure:
        failure.details.update(result)
        raise
    return result


def _process(server: Server) -> Process | None:
    """The server, if there should be one. It must run the files that are on disk."""
    if not server.managed and not (server.settings["service_port"] and not server.node.release):
        return None
    running = server.running()
    if not running.process:
        raise Failure(f"Nothing listens on port {server.launch.port}.")
    if server.managed:
        server.service.check_may_stop(running, take_over=True)
        if running.generation != server.on_disk:
            raise Failure(
                f"Process {running.process.pid} ({describe(running.process)}) is older than its files, so no request "
                "was sent. Run site.yml to restart it."
            )
    return running.process


def _send(server: Server, process: Process, result: dict[str, Any]) -> None:
    service, flags = server.service, Flags(process.command())
    smoke = Smoke(service.client, flags, server.settings["request_timeout"])
    position = service.manager.log_position()
    try:
        served = smoke.model()
        if server.dispatches() and server.managed:
            _prefill(server, process, smoke, served, result)
        elif flags.is_vllm() and flags.chunks(served["length"]):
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


def _prefill(server: Server, process: Process, smoke: Smoke, served: dict[str, Any], result: dict[str, Any]) -> None:
    flags, workers, settings = smoke.flags, server.service.processes(process), server.settings
    before = server.runtime.evidence(workers)
    config = shapes.read_config(server.node.machine, server.launch, flags)
    result["smoke"] = smoke.full(served, config, settings["logprob_tolerance"], settings["compile_timeout"])
    after = server.runtime.evidence(workers)
    result["prefill"] = evidence.prefill(before, after, flags.ranks(), server.on_disk)
    if result["prefill"]["path"] == "unknown" and not (flags.caches_prefixes() or flags.chunks(served["length"])):
        result["prefill"]["reason"] = (
            "no request reaches forward_prefix without --enable-chunked-prefill or --enable-prefix-caching"
        )


def _expect(server: Server, prefill: dict[str, Any]) -> None:
    expected = server.settings["expect_path"]
    if prefill["path"] == "unknown" and server.dispatches() and server.managed:
        raise Failure(f"The prefill path is unknown: {prefill['reason']}.")
    if expected not in ("any", prefill["path"]):
        raise Failure(f"bi100_expect_path is {expected}, but the path is {prefill['path']}: {prefill['reason']}.")
