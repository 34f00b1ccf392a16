"""Query the old server just before it stops, to fill in its release's baseline.

A baseline holds the answers with which the gate compares the next release's.
"""

from __future__ import annotations

from dataclasses import replace

from .._base.errors import Failure
from .._base.procs import Process
from .._gate import judging, weights
from .._gate.asker import AT_ONCE
from .._gate.judging import When
from .._gate.records import Baseline, GateSettings
from .._gate.requests import Scope
from .._serving.service import Service
from . import baselines
from .gate_session import GateSession
from .node import Node
from .smoke import Fleet


class NoAnswers(Failure):
    """The server was reached, and answered none of the fixed prompts."""


def answers_of(
    node: Node, service: Service, process: Process, known: Baseline, patched: bool, scope: Scope
) -> Baseline:
    """Send the gate's requests to an old server, and return a baseline of its answers and failed checks.

    `known` is the release's baseline so far. `patched` is False if the server started before its files were patched.
    Raise `NoAnswers` if it answers none of the fixed prompts.
    """
    # The server has been in service, so its requests get no extra time for compiling kernels.
    settings = replace(node.settings.read(GateSettings), compile_timeout=0)
    session = GateSession(node, service, process, settings, known.weights, patched)
    has_answered = bool(service.client.metric("vllm:generation_tokens_total"))
    wants_key = service.client.wants_key(settings.request_timeout)
    profile = session.profile()  # read first, since it can't be read later if the requests kill the server
    # Only the keys of the requests that killed an earlier server (`fatal`), or that its death left untried.
    known_deaths = Baseline(fatal=known.fatal, unreached=known.unreached)
    # A server in service gets no request that is known to kill. A drained one is about to stop anyway.
    skipped_keys = judging.keys_to_skip([known_deaths], settings) if scope is Scope.IN_SERVICE else set()
    observed = session.run(
        lambda questions: questions.ask_full_gate(known_deaths, site=(), scope=scope, is_old=True),
        has_answered,
        skipped_keys=skipped_keys,
    )
    if observed.generates and not observed.fixed_replies():
        why = observed.died or observed.unasked.get("completions", "all failed")
        raise NoAnswers(f"The old server gave no answers: {why.rstrip('.')}.")
    if not observed.died:
        profile = session.profile()
    observed = replace(observed, wants_key=wants_key, profile=profile, surveyed=scope is Scope.WHOLE)
    # Even a server that died is judged on its answers so far, so that the next release isn't blamed for flaws that this
    # one had too.
    findings = judging.judge(When.UPGRADE, replace(observed, died=""), Baseline(), settings)
    baseline = judging.baseline(observed, findings, session.weights, [known])
    if scope is Scope.IN_SERVICE:  # the risky requests were skipped, so keep what was known of them
        baseline = replace(baseline, fatal=tuple(sorted({*known.fatal, *baseline.fatal})), unreached=known.unreached)
    if session.weights.written > process.started_at():  # the model's files have changed since it loaded them
        return replace(baseline, model="", weights=weights.Weights())
    return baseline


def ask_its_server(node: Node) -> str:
    """Query the running server, and store its baseline with the last good release.

    Return a sentence on the outcome. A server that can't be queried is no failure.
    """
    releases = node.releases
    last_good = node.releases.last_good
    try:
        running = node.running()
        if not (
            last_good and last_good.launch and running.process and running.generation in (last_good.generation, None)
        ):
            return "The server that runs isn't the last good release."
        service = node.place.service(last_good.launch)
        known = baselines.of(last_good)
        scope = Scope.WHOLE if node.settings.read(Fleet).is_canary else Scope.LATER_WAVE
        baseline = answers_of(node, service, running.process, known, bool(running.generation), scope)
    except NoAnswers as failure:
        return str(failure)
    except Failure as failure:
        return f"The old server couldn't be asked: {failure}"
    if known.has_answered:
        asked = replace(last_good, smoke={**last_good.smoke, "baseline": merge_baselines(known, baseline).dump()})
    else:
        asked = replace(last_good, smoke={**last_good.smoke, "baseline": baseline.dump(), "as_found": True})
    zero = asked if releases.zero == last_good else releases.zero
    undo = asked if releases.undo == last_good else releases.undo
    replace(releases, zero=zero, good=[*releases.good[:-1], asked], undo=undo).write(node.store)
    died = f" It died or hung at: {', '.join(baseline.fatal)}." if baseline.fatal else ""
    return f"The old server gave {len(baseline.answers) + len(baseline.rows)} answers.{died}"


def merge_baselines(known: Baseline, asked: Baseline) -> Baseline:
    """Return the new baseline, `asked`, merged with the stored one, `known`.

    The answers and timings from the release's own gate are kept.
    """
    survived = {*known.rows, AT_ONCE} - {*known.fatal, *known.unreached}
    # A config file may have been edited since the server read it.
    profile = replace(asked.profile, options=known.profile.options or asked.profile.options)
    return replace(
        asked,
        model=known.model,
        weights=known.weights,
        answers=known.answers,
        first_token_s=known.first_token_s,
        token_s=known.token_s,
        profile=known.profile if asked.fatal and known.profile.models else profile,
        decodes=asked.decodes or known.decodes,
        unreached=tuple(key for key in asked.unreached if key not in survived),
        rows={**known.rows, **asked.rows},
        surveyed=known.surveyed or asked.surveyed,
    )
