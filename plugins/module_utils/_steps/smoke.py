"""Decide whether a server may serve: ask it what is safe to ask, read what its workers recorded, and judge."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Mapping

from .._base.errors import Failure
from .._base.procs import Process
from .._base.vocabulary import Gap
from .._gate import evidence, judging, site
from .._gate.checks.rows import record_for
from .._gate.judging import Finding, When
from .._gate.records import Baseline, GateSettings, Inconclusive, Observed, SmokeRecord, is_servers_error
from .._gate.requests import Scope
from .._probing.records import ProbeRecord
from .._serving.service import describe
from . import access, baselines
from .gate_session import GateSession
from .node import UNSETTLED, Node
from .progress import Progress

_UNMANAGED = Finding("upgrade", Inconclusive("A server that the rollout doesn't start gets only one request."))


@dataclass(frozen=True)
class Fleet:
    """What the action sends about the other nodes.

    `peers` has the baselines of other nodes' last good releases, and `canaries` those from this run's canary gates.
    Both are by host, in their stored form.
    """

    is_canary: bool = True
    peers: Mapping[str, Any] = field(default_factory=dict)
    canaries: Mapping[str, Any] = field(default_factory=dict)


def verify(node: Node, drained: bool) -> dict[str, Any]:
    """Run the gate on a `drained` server, or else the light smoke test, and return the findings.

    A blocking check raises `Failure`, with the result so far in its details. The result's `baseline` holds the answers
    with which later gates compare.
    """
    if node.on_disk == UNSETTLED:
        paths = ", ".join(path for tree in node.plan.trees for path in (*tree.edited, *tree.lost))
        raise Failure(f"The files are not those of generation {node.plan.current}: {paths}. Run plan.yml.")
    result = {key: node.plan.summary()[key] for key in ("generation", "patches", "installs")}
    no_path = evidence.Prefill().dump()  # replaces in the report what a failed release's gate left there
    result.update(checks=ProbeRecord.read(node.store).checks, prefill=no_path, decode=no_path, smoke={})
    try:
        process = _process(node)
        result["serving"] = bool(process)
        findings = _examine(node, process, drained, result) if process else _without_a_server(node)
        result["gate"] = [finding.dump() for finding in findings]
        if verdict := judging.verdict(findings):
            raise Failure(verdict, code=judging.code(findings), only_differs=judging.only_differs(findings))
    except Failure as failure:
        failure.details.update(result)
        raise
    return result


def _process(node: Node) -> Process | None:
    """Return the server, if there should be one. Fail unless it runs the files that are on disk."""
    has_unmanaged_server = node.place.settings.service_port and not node.release_to_restore
    if not (node.launch.managed or has_unmanaged_server):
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


def _settings(node: Node) -> GateSettings:
    """Return the gate's settings.

    `bi100_expect_path` describes the inventory's release, so it is ignored for a node that returns to an earlier one.
    """
    settings = node.settings.read(GateSettings)
    return replace(settings, expect_path="any") if node.release_to_restore else settings


def _without_a_server(node: Node) -> list[Finding]:
    """Return the findings on a node that isn't meant to have a server."""
    findings = judging.judge(When.SERVING, Observed(), Baseline(), _settings(node))
    no_server = Finding("survival", Inconclusive("The node has no server.", Gap.NOT_CONFIGURED))
    return [no_server, *(finding for finding in findings if finding.blocks)]


def occasion(node: Node, drained: bool) -> When:
    """Return which of the gate's checks the server must pass."""
    if not (drained and node.launch.managed):
        return When.SERVING
    return When.ROLLBACK if Progress(node).trusts_the_release() else When.UPGRADE


def _examine(node: Node, process: Process, drained: bool, result: dict[str, Any]) -> list[Finding]:
    """Send the server its requests, and return the findings. The report's details are added to `result`.

    If a check blocks and the server died or failed a request, raise `Failure` with the server's log.
    """
    settings = _settings(node)
    fleet = node.settings.read(Fleet)
    goes_back = bool(node.release_to_restore) and not node.traits.full_gate
    when = occasion(node, drained)
    release = node.release_to_restore or node.releases.last_good
    last_good = baselines.of(release)
    session = GateSession(node, node.service, process, settings, last_good.weights)
    prompts = site.read(settings.gate_prompts)
    peers = tuple(Baseline.load(dumped, f"the peer {host}") for host, dumped in fleet.peers.items())
    canaries = tuple(Baseline.load(dumped, f"the canary {host}") for host, dumped in fleet.canaries.items())
    earlier_baselines = (last_good, *canaries) if last_good.has_answered else (*peers, *canaries)
    skipped_keys = judging.keys_to_skip(earlier_baselines, settings)
    if when is When.SERVING:
        observed = session.run(lambda questions: questions.ask_smoke_test(session.dispatches, bool(last_good.answers)))
    elif when is When.ROLLBACK:
        observed = session.run(
            lambda questions: questions.ask_fixed_prompts(last_good), bool(last_good.answers), last_good, skipped_keys
        )
    else:
        answered = bool(node.release_to_restore and last_good.answers)
        scope = Scope.WHOLE if fleet.is_canary else Scope.LATER_WAVE
        earlier = record_for(session.model, last_good, peers)
        skipped_keys |= session.untried(earlier)
        observed = session.run(
            lambda questions: questions.ask_full_gate(last_good, prompts, scope), answered, earlier, skipped_keys
        )
    observed = replace(
        observed,
        surveyed=fleet.is_canary,
        dispatches=session.dispatches and observed.generates and not goes_back,
        probed=_probed_fingerprints(node),
        site_prompts=prompts,
        profile=session.profile() if when is When.UPGRADE and not observed.died else observed.profile,
        wants_key=not observed.died and node.service.client.wants_key(settings.request_timeout),
        key_is_set=access.key_is_set(node),
        wanted_key=when is not When.SERVING and access.wanted_key(node.releases.last_good),
        peers=peers,
        canaries=canaries,
    )
    findings = judging.judge(when, observed, last_good, settings)
    result.update(
        prefill=observed.prefill.dump(),
        decode=evidence.decode(observed.prefill.ranks).dump(),
        smoke={**SmokeRecord.of(observed).dump(), "timers": evidence.timers(session.log())},
    )
    if when is When.UPGRADE:
        result["baseline"] = judging.baseline(observed, findings, session.weights, earlier_baselines).dump()
    failed_requests = requests_to_blame(observed, findings, last_good)
    if judging.verdict(findings) and (observed.died or failed_requests):
        result["gate"] = [finding.dump() for finding in findings]
        failure = Failure(judging.verdict(findings))
        raise session.with_traceback(failure) if observed.died else session.with_log_of(failed_requests, failure)
    return [*findings, _UNMANAGED] if drained and when is When.SERVING else findings


def requests_to_blame(observed: Observed, findings: list[Finding], last_good: Baseline) -> list[str]:
    """Return the keys of the requests that the server failed with an error, and that made a check block."""
    blocking = {finding.name for finding in findings if finding.blocks}
    keys = [reply.key for reply in observed.replies if is_servers_error(reply) and reply.topic in blocking]
    earlier = record_for(observed.model, last_good, observed.peers).rows
    for name, record in observed.rows.items():
        fails_anew = "survey" in blocking and name in earlier and not is_servers_error(earlier[name])
        if is_servers_error(record) and (fails_anew or record.required in blocking):
            keys.append(name)
    return keys


def _probed_fingerprints(node: Node) -> dict[str, list[str]]:
    """Return the fingerprints under which each kernel has passed its probe."""
    passed: dict[str, list[str]] = {}
    for name, verdict in ProbeRecord.read(node.store).verdicts().items():
        if verdict.verdict == "ok":
            passed.setdefault(verdict.fields["kernel"], []).append(name)
    return passed
