"""A server's kernel choice: made by probing, and brought back by a rollback."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

from .._base.errors import Failure, Refusal
from .._base.machine import Interpreter
from .._probing.child import Deadlines
from .._probing.probe import Probe
from .._serving.service import describe
from .server import Server


def probe(server: Server, hung: Sequence[Mapping[str, str]], card_script: str) -> dict[str, Any]:
    """Run every applied patch's check, and return each one's result."""
    settings, store = server.settings, server.store
    process = server.service.listener() if server.managed else None
    if process:
        raise Refusal(
            f"A probe could hang the cards of a serving node. Stop process {process.pid} ({describe(process)})."
        )
    marked = server.launch.context(**dict([server.service.manager.marker]))  # so that the next stop ends a stray child
    runner = Probe(
        server.node.machine,
        store,
        server.runtime,
        Interpreter(settings["python"], marked),
        Deadlines(settings["compile_timeout"], settings["run_timeout"]),
        card_script,
        settings["card_timeout"],
        server.flags().ranks(),
    )
    request = {"model": server.shapes(), "hung": list(hung), "risky": settings["probe_risky_kernels"]}
    runner.settle_reboot()
    if settings["probe_again"]:
        server.runtime.forget(server.runtime.verdicts())
    last = store.load("probe")
    store.save("probe", {"used": last.get("used", [])})
    store.remove("wedged")
    checks: dict[str, Any] = {}
    try:
        runner.check_cards()
        for name, module in server.checks().items():
            checks[name] = runner.run(module, request, settings["probe_budget"])
            if not checks[name]["passed"]:
                raise Failure(f"The check of {name} failed: {checks[name]['reason']}")
    except Failure as failure:
        failure.details.update(checks=checks, hung=server.runtime.hung())
        raise
    finally:
        used = {kernel["fingerprint"] for check in checks.values() for kernel in check["kernels"]}
        store.save("probe", {"used": sorted(used.union(last.get("used", [])))})
    store.save("probe", {**store.load("probe"), "key": server.probe_key(), "checks": checks})
    if server.node.contained and (settings["probe_again"] or not settings["locked"]):
        server.prepare_runtime()  # takes the verdicts into the container, which else the rollout's start does
    return checks


def restore(server: Server, kept: Mapping[str, Any]) -> None:
    """Put back the verdicts that a release served with. What has gone badly since stays known."""
    now = server.runtime.verdicts()
    then = {kernel["fingerprint"]: kernel for check in kept.get("checks", {}).values() for kernel in check["kernels"]}
    used = server.store.load("probe").get("used", [])
    for name in {*used, *then}:
        if now.get(name, {}).get("verdict", "ok") == "ok" and now.get(name) != then.get(name):
            if then.get(name, {}).get("verdict") == "ok":
                server.runtime.keep(then[name])
            elif name in now:
                server.runtime.withdraw(name)
    server.store.save("probe", {**kept, "used": used})
