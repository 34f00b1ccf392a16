"""A baseline for a release that has none, from its server just before it stops."""

from __future__ import annotations

from dataclasses import replace

from .._base.errors import Failure
from .._base.procs import Process
from .._gate import judging, weights
from .._gate.judging import When
from .._gate.records import Baseline, GateSettings
from .._serving.service import Service
from . import baselines
from .examination import Examination
from .node import Node


class NoAnswers(Failure):
    """The server was reached, and answered none of the fixed prompts."""


def answers_of(node: Node, service: Service, process: Process, known: weights.Weights, patched: bool) -> Baseline:
    """What a server that has been through no gate answers, and the checks that it fails."""
    settings = replace(node.settings.read(GateSettings), compile_timeout=0)
    exam = Examination(node, service, process, settings, known, patched)
    has_answered = bool(service.client.metric("vllm:generation_tokens_total"))
    observed = exam.run(lambda questions: questions.full(Baseline(), (), canary=False), has_answered)
    if not observed.fixed():
        why = observed.died or observed.unasked.get("completions", "all failed")
        raise NoAnswers(f"The old server gave no answers: {why}.")
    observed = replace(observed, wants_key=service.client.wants_key(settings.request_timeout))
    if not observed.died:
        observed = replace(observed, profile=exam.profile())
    baseline = judging.baseline(observed, judging.judge(When.UPGRADE, observed, Baseline(), settings), exam.weights)
    if exam.weights.written > process.started_at():  # it has loaded other files than are there now
        return replace(baseline, model="", weights=weights.Weights())
    return baseline


def ask_its_server(node: Node) -> str:
    """Keep its answers and failed checks with the last good release. Returns what came of it, and never fails."""
    releases, good = node.releases, node.releases.last_good
    try:
        running = node.running()
        if not (good and good.launch and running.process and running.generation in (good.generation, None)):
            return "The server that runs isn't the last good release."
        service, known = node.place.service(good.launch), baselines.of(good).weights
        baseline = answers_of(node, service, running.process, known, patched=bool(running.generation))
    except NoAnswers as failure:
        return str(failure)
    except Failure as failure:
        return f"The old server couldn't be asked: {failure}"
    asked = replace(good, smoke={**good.smoke, "baseline": baseline.dump(), "as_found": True})
    zero, undo = (asked if each == good else each for each in (releases.zero, releases.undo))
    replace(releases, zero=zero, good=[*releases.good[:-1], asked], undo=undo).write(node.store)
    return f"The old server gave {len(baseline.answers)} answers."
