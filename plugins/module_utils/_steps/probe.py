"""Probe and benchmark a stopped server's kernels, and restore an earlier release's verdicts in a rollback."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any, Mapping, Sequence

from .._base.errors import Failure, Refusal
from .._base.machine import Interpreter
from .._base.settings import fill
from .._probing.child import Deadlines
from .._probing.probe import Probe, of_kind
from .._probing.records import ProbeRecord, ProbeSettings
from .._serving.releases import Release
from .._serving.service import describe
from . import kernel_changes
from .node import Node

BENCHMARK = "vllm.bi100_prefill.benchmark"


@dataclass(frozen=True)
class BenchmarkSettings:
    benchmark_budget: float


@dataclass(frozen=True)
class Probing:
    """What the action sends for a probe or a benchmark."""

    hung: Sequence[Mapping[str, str]]  # the kernel families that have hung a card on any node
    card_script: str  # the source of the program that checks whether the cards compute
    contests: Sequence[Mapping[str, Any]] = ()  # the timing trials between kernels that any node has held


def _check_stopped(node: Node) -> None:
    """Refuse a node whose server runs or is loading."""
    if not node.launch.managed:
        return
    if process := node.service.listener() or node.service.loader():
        raise Refusal(
            f"A probe could hang the cards of a serving node. Stop process {process.pid} ({describe(process)})."
        )


def _runner(node: Node) -> tuple[Probe, dict[str, Any]]:
    """Return the probe's supervisor, and the request for it that docs/writing-patches.md describes.

    As a side effect, a kernel that was being tried when the node went down gets the verdict `hung`.
    """
    settings = node.settings.read(ProbeSettings)
    sent = node.settings.read(Probing)
    shapes = node.shapes()
    runner = Probe(
        node.place.machine,
        node.place.probe_store,
        node.runtime,
        # The marker variable lets a later stop of the server find and end a leftover probe process.
        Interpreter(node.place.settings.python, node.service.manager.marked()),
        Deadlines(settings.compile_timeout, settings.run_timeout),
        sent.card_script,
        settings.card_timeout,
        node.facts.cards if node.facts else 0,
    )
    runner.settle_reboot()
    return runner, {"model": shapes and asdict(shapes), "hung": list(sent.hung), "risky": settings.probe_risky_kernels}


def probe(node: Node) -> ProbeRecord:
    """Run the check of every active patch on the stopped node, and store and return the results.

    If a wrapper hides the engine's command, the wrapper is first started briefly to see it. A failed check raises
    `Failure`.
    """
    settings = node.settings.read(ProbeSettings)
    store = node.store
    _check_stopped(node)
    if node.unseen:
        with node.service.peek(node.place.settings.load_timeout) as started:
            node.engine_config.note(started, node.engine_config.starter)
        node = replace(node)  # a copy has no cached properties, and so learns what the wrapper has run
    runner, request = _runner(node)
    node.keep_answers()
    last = kernel_changes.last_probe(node)
    contests = list(node.settings.read(Probing).contests)
    if settings.probe_again:
        node.runtime.forget(node.runtime.verdicts())
    else:
        contests += last.contests()
    # Clear the stored results first, so that an interrupted probe isn't taken for a valid one.
    record = ProbeRecord(used=ProbeRecord.read(store).used)
    record.write(store)
    runner.store.remove("wedged")
    checks: dict[str, Any] = {}
    try:
        runner.check_cards()
        for name, module in node.checks().items():
            served = last.checks.get(name, {}).get("kernels", [])
            checks[name] = runner.run(
                module, {**request, "served": served, "contests": contests}, settings.probe_budget
            )
            if not checks[name]["passed"]:
                raise Failure(f"The check of {name} failed: {checks[name]['reason']}")
        record = replace(record, key=node.probe_key(), checks=checks, shapes=request["model"])
        if node.dispatches():
            record = replace(record, grounds=kernel_changes.grounds(node))
    except Failure as failure:
        failure.details.update(checks=checks, hung=node.runtime.hung())
        raise
    finally:
        record = replace(record, used=sorted({*record.used, *ProbeRecord(checks=checks).verdicts()}))
        record.write(store)
    if runner.store.folder != store.folder:
        record.write(runner.store)  # in a baked image, `store` is lost with the container
    if settings.probe_again or not node.call.locked:
        node.runtime.publish(node.launch.user)  # otherwise the rollout's start step publishes the verdicts
    return record


def benchmark(node: Node) -> dict[str, Any]:
    """Time the kernels on a stopped node, and return the measurements and the choice that follows from them."""
    _check_stopped(node)
    runner, request = _runner(node)
    try:
        runner.check_cards()
        attempts = runner.follow(BENCHMARK, request, node.settings.read(BenchmarkSettings).benchmark_budget, keep=False)
    except Failure as failure:
        failure.details.update(hung=node.runtime.hung())
        raise
    last_event = attempts[-1][-1]
    return {
        "setup": next(iter(of_kind("setup", attempts[0])), {}),
        "measurements": [measurement for events in attempts for measurement in of_kind("measurement", events)],
        "verdicts": of_kind("verdict", attempts[-1]),
        "choose": last_event.get("kernels", {}),
        **{key: last_event[key] for key in ("passed", "reason")},
    }


def restore(node: Node, release: Release) -> None:
    """Put back the verdicts that a release served with. A kernel that has failed since keeps its bad verdict."""
    kept = fill(ProbeRecord, release.probe)
    used = ProbeRecord.read(node.store).used
    current_verdicts = node.runtime.verdicts()
    kept_verdicts = kept.verdicts()
    for name in {*used, *kept_verdicts}:
        current = current_verdicts.get(name)
        earlier = kept_verdicts.get(name)
        has_gone_badly = current is not None and current.verdict != "ok"
        if has_gone_badly or current == earlier:
            continue
        if earlier is not None and earlier.verdict == "ok":
            node.runtime.keep(earlier)
        elif current is not None:
            node.runtime.withdraw(name)
    replace(kept, used=used).write(node.store)
