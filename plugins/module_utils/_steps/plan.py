"""What a rollout would do to one node. Reads only."""

from __future__ import annotations

import contextlib
from typing import Any

from .._base import procs
from .._base.errors import Refusal
from .._base.store import fingerprint
from .._patching.patcher import Plan
from .._serving.launch import WHOLE
from .._serving.service import Running
from .progress import Progress
from .server import Server


def survey(server: Server) -> dict[str, Any]:
    plan, progress = server.plan, Progress(server)
    wedged = server.store.load("wedged")
    if wedged.get("boot_id") == procs.boot_id() and not server.settings["probe_again"]:
        raise Refusal(
            f"{wedged['card']} is wedged. Reboot the node, or set bi100_probe_again=true to check it again.",
            hung=server.runtime.hung(),
        )
    running = server.running()
    healthy = bool(running.process) and server.service.client.healthy()
    reasons = _reasons(server, running, healthy)
    if server.managed:
        server.service.manager.check()
        if reasons:
            server.service.check_may_stop(running, server.settings["service_take_over"])
        if healthy and (not reasons or server.launch.manager == "commands"):
            server.service.client.json("/v1/models")  # a wrong key shows before anything is drained
    shapes = server.shapes() if server.needs_probe() else None
    cards = _card_models(server) if server.checks() else ""
    restart = bool(reasons)
    if progress.step():
        reasons.append(f"an earlier rollout stopped at `{progress.step()}`")
    summary = plan.summary()
    before = {name: {"state": "absent", "reason": ""} for name in plan.statuses}
    now = _plan_as_it_runs(server)
    return {
        "generation": now.current,
        "patches": {**before, **now.committed_statuses} if reasons else summary["patches"],
        "installs": summary.pop("installs"),
        "plan": {
            **summary,
            "previous_generation": now.current,
            "pending": bool(reasons),
            "restart": restart,
            "reasons": reasons,
            "notes": _notes(server, cards),
        },
        "probe_like": fingerprint([plan.generation, shapes, cards]),
        "serving": healthy,
        "resumed": bool(progress.step()),
        "lock": progress.holder(),
        "hung": server.runtime.hung(),
        "shares": [f"{procs.boot_id()}/{install}" for install in _installs(server)],
        "state_dir": str(server.node.store.folder.resolve()),
        "before": {"first_token_s": server.node.releases.last_good().get("smoke", {}).get("first_token_s")},
    }


def _plan_as_it_runs(server: Server) -> Plan:
    """Differs from the server's own plan where the inventory names a new image."""
    node = server.node.as_it_runs()
    if node.pinned and node.pinned.container.get("image") != server.launch.container.get("image"):
        with contextlib.suppress(Refusal):  # a broken container is a reason to go on
            return Server(node).plan
    return server.plan


def _installs(server: Server) -> list[str]:
    if server.node.contained:  # inodes say nothing here: the containers of one image have the same ones
        return [str(server.node.store.folder)]
    return [each.install.inode for each in server.plan.trees]


def _reasons(server: Server, running: Running, healthy: bool) -> list[str]:
    """Why the node must go through a restart."""
    plan, reasons = server.plan, []
    if plan.interrupted:
        reasons.append("a transaction was interrupted")
    if any(each.lost for each in plan.trees):
        reasons.append("its patches were lost")
    if plan.changed_paths():
        reasons.append(f"{len(plan.changed_paths())} files change")
    if not server.managed:
        if running.ours and server.node.release:
            reasons.append("nothing served before")
    elif not running.process and not running.loading:
        reasons.append("no server runs")
    elif not healthy and not running.loading:
        reasons.append("the server fails /health")
    elif not reasons and server.launch.container.get("image") != server.service.last_launch().container.get("image"):
        reasons.append("its image changes")
    elif not reasons and not _serves_wanted(server, running):
        reasons.append("its settings change" if running.generation == plan.generation else "it runs other files")
    if not reasons and server.needs_probe():
        reasons.append("its kernels must be probed")
    return reasons


def _serves_wanted(server: Server, running: Running) -> bool:
    untouched = server.launch.found and not server.store.load("running")  # still the process that we found
    return untouched or running.runs(server.plan.generation, server.launch)


def _notes(server: Server, cards: str) -> list[str]:
    notes = server.node.notes()
    if not server.settings["probe_risky_kernels"] and "BI-V100" in cards:
        notes.append("On a BI-V100, Triton and fused attention are not_tried until bi100_probe_risky_kernels is set.")
    if server.launch.manager == WHOLE:
        unset = (f"{name}={value}" for name, value in server.patch_env().items() if name not in server.launch.env)
        notes += [f"A patch needs {each}, which only recreating the container can set." for each in unset]
    return notes


def _card_models(server: Server) -> str:
    """As the vendor's tool lists them, which needs no CUDA context on a serving card. Empty without the tool."""
    command = ["ixsmi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        listing = server.node.machine.run(command, server.launch.context(), timeout=15).stdout
    except Refusal:
        return ""
    return ", ".join(sorted(set(listing.decode(errors="replace").splitlines())))
