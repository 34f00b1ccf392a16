"""What a rollout would do to one node. Reads only."""

from __future__ import annotations

import contextlib
from dataclasses import asdict
from typing import Any, Iterable

from .._base import procs
from .._base.errors import Refusal
from .._base.store import fingerprint
from .._base.vocabulary import ErrorCode
from .._patching.patcher import Plan
from .._places import server_folder
from .._probing.records import ProbeRecord, ProbeSettings, wedged_card
from .._serving.launch import WHOLE
from .._serving.service import Running, RunningRecord
from . import access, baselines, changes, foretelling, kernel_changes, offers, refusals, restart, sharing
from .node import Node
from .progress import Progress


def survey(node: Node, restarts: bool = True) -> dict[str, Any]:
    """Return the node's plan, or refuse what can't work.

    With `restarts` false, a job that always restarts the server, such as restart.yml, adds no reason for a restart.
    Callers use that to check whether the node already runs its release.
    """
    plan = node.plan
    progress = Progress(node)
    wedged = wedged_card(node.store)
    if wedged and not node.settings.read(ProbeSettings).probe_again:
        raise Refusal(
            f"{wedged} is wedged. Reboot the node, or set bi100_probe_again=true to check it again.",
            code=ErrorCode.WEDGED_CARD,
            hung=node.runtime.hung(),
        )
    if changed_inputs := node.not_restored():
        raise Refusal(f"{changed_inputs[0]} Put them back, and run again.")
    running = node.running()
    healthy = bool(running.process) and node.service.client.healthy()
    reasons = restart.reasons(_observe(node, running, healthy))
    if restarts and node.traits.restarts_because:
        _check_only_restarts(node, running)
        reasons = [node.traits.restarts_because] if node.launch.managed else []
    if restarts and node.traits.compares:
        reasons.insert(0, "it is to be compared, and then returns as it was")
    flag_notes: list[str] = []
    if node.launch.managed:
        node.service.manager.check()
        if reasons:
            node.service.check_may_stop(running, node.place.settings.service_take_over)
            _check_wanted(node)
        if reasons and not node.release_to_restore:
            flag_notes = foretelling.check(node, running, healthy)
        if reasons and healthy and not node.traits.ends_stopped:
            offers.check(node, running.process)
        access.check(node, running, healthy, restarts=bool(reasons))
        # Also check an unchanged container: an earlier release of the collection may have left it more open than it
        # was.
        if reasons or not node.release_to_restore:
            node.place.check_may_replace(node.launch)
        if healthy and (not reasons or not node.service.manager.passes_env):
            node.service.client.json("/v1/models")  # raises on a wrong API key, before anything is drained
    shapes = node.shapes() if node.needs_probe() else None
    cards = _card_models(node) if node.checks() else ""
    restarts = bool(reasons)
    if progress.record().maintenance:
        reasons.insert(0, "it returns from maintenance")
    if progress.step():
        reasons.append(f"an earlier rollout stopped at `{progress.step()}`")
    summary = plan.summary()
    last_good = node.releases.last_good
    absent_patches = {name: {"state": "absent", "reason": ""} for name in plan.statuses}
    now = _plan_as_it_runs(node)
    for package, install in now.summary()["installs"].items():
        summary["installs"].get(package, {}).update(was=install["was"])
    return {
        "generation": now.current,
        "patches": {**absent_patches, **now.committed_statuses} if reasons else summary["patches"],
        "installs": summary.pop("installs"),
        "plan": {
            **summary,
            "previous_generation": now.current,
            "pending": bool(reasons),
            "restart": restarts,
            "reasons": reasons,
            "notes": [*flag_notes, *_notes(node, cards)],
            **changes.of(node, now, running),
        },
        "probe_like": fingerprint([plan.generation, shapes and asdict(shapes), cards]),
        "engine_answers": [answer.dump() for answer in node.engine_config.fresh],
        **({"endpoint": node.service.endpoint()} if node.launch.managed else {}),
        "serving": healthy,
        "resumed": bool(progress.step() or progress.record().maintenance),
        "needs_probe": node.needs_probe(),
        "same_release": node.wants_last_good(),
        "ends_without_server": not node.launch.managed and (not healthy or (restarts and running.ours)),
        **_users_of_changed_files(node),
        "left_out": progress.left_out() or (node.launch.managed and not healthy),
        "hung": node.runtime.hung(),
        "contests": ProbeRecord.read(node.store).contests(),
        "shares": [f"{procs.boot_id()}/{install}" for install in node.place.install_ids(plan)],
        "state_dir": str(node.place.store.folder.resolve()),
        "for_gate": last_good.smoke.get("baseline", {}) if last_good else {},
        "before": {"first_token_s": last_good and last_good.smoke.get("first_token_s")},
    }


def _users_of_changed_files(node: Node) -> dict[str, Any]:
    """If files would change, return the node's own processes, and the other servers that run from those files."""
    if not node.plan.changed_paths():
        return {}
    others = [
        {"name": sharing.name_of(process), "message": sharing.described(process)} for process in sharing.others(node)
    ]
    return {"other_servers": others, "processes": [sharing.name_of(process) for process in sharing.own_processes(node)]}


def check_not_renamed(node: Node) -> None:
    """Refuse a host that seems to have been renamed while it was out of service.

    The sign is that this host has no state folder, while its machine has one for a host that is no longer in the
    inventory, and that is in maintenance or in the middle of a rollout.
    """
    if node.store.folder.exists():
        return
    for store in server_folder.orphans(node.store.folder.parent, node.call):
        record = store.load("rollout")
        if record.get("maintenance") or record.get("step"):
            raise Refusal(
                f"This machine has the state of {server_folder.host_of(store)}, which is out of service and not in the "
                "inventory. If this host was renamed, run once with its old port, or bring it back under its old name.",
                code=ErrorCode.RENAMED,
            )


def _check_only_restarts(node: Node, running: Running) -> None:
    """Refuse a job that should only restart the server, where that would change what it serves."""
    if node.traits.measures and not node.dispatches():
        raise Refusal("A benchmark needs a node that site.yml has brought up with prefill_dispatch.")
    if node.plan.changed_paths() and not Progress(node).step():
        raise Refusal("Its files have changed since its last rollout, and a restart would undo that. Run site.yml.")
    if baselines.model_changed(node, running.process):
        raise Refusal("The model's files have changed, and a restart would load them. Run site.yml, which judges them.")


def _check_wanted(node: Node) -> None:
    """Refuse a server that is known not to start, not to be reachable, or to have a fatal fault."""
    has_tls_ca = bool(node.service.client.trust.tls_pem)
    if node.release_to_restore:
        _refuse_for_first(refusals.unreachable(node.answer, has_tls_ca))
    else:
        port = node.launch.port if node.engine_config.direct and node.place.shares_network() else None
        wanted = refusals.Wanted(node.answer, node.final, node.dispatches(), port, has_tls_ca)
        _refuse_for_first(refusals.objections(wanted))
        if node.facts and node.answer.engine == "vllm":  # vLLM's faults don't matter if another engine serves
            _refuse_for_first(node.plan.faults(refusals.features(node.facts)))
    node.service.check_program(node.place.machine, node.place.settings.python)


def _refuse_for_first(objections: Iterable[str]) -> None:
    """Refuse with the first objection, if there is one."""
    if objection := next(iter(objections), None):
        raise Refusal(objection)


def _observe(node: Node, running: Running, healthy: bool) -> restart.NodeState:
    """Return what decides whether the node must be restarted."""
    plan = node.plan
    launch = node.launch
    # The server is still the process that we found, since we have never started one.
    untouched = launch.found and RunningRecord.read(node.store) == RunningRecord()
    return restart.NodeState(
        interrupted=plan.interrupted,
        lost=any(tree.lost for tree in plan.trees),
        changed_files=len(plan.changed_paths()),
        managed=launch.managed,
        restores_over_our_server=running.ours and bool(node.release_to_restore),
        listening=bool(running.process),
        loading=running.loading,
        healthy=healthy,
        same_image=launch.image == node.service.last_launch().image,
        same_files=running.generation == plan.generation,
        as_wanted=untouched or running.runs(plan.generation, launch),
        same_model=not baselines.model_changed(node, running.process),
        needs_probe=node.needs_probe(),
    )


def _plan_as_it_runs(node: Node) -> Plan:
    """Return the plan of the files that the node has now. It differs where the inventory names a new image."""
    now = node.as_it_runs()
    if now.pinned and now.pinned.image != node.launch.image:
        with contextlib.suppress(Refusal):  # a broken container must not block its own replacement
            return now.plan
    return node.plan


def _notes(node: Node, cards: str) -> list[str]:
    """Return the remarks that a plan shows for this node."""
    notes = [*node.place.notes(), *node.plan.notes(), *kernel_changes.notes(node)]
    if not node.settings.read(ProbeSettings).probe_risky_kernels and "BI-V100" in cards:
        notes.append("On a BI-V100, Triton and fused attention are not_tried until bi100_probe_risky_kernels is set.")
    if node.launch.manager == WHOLE:
        unset = (f"{name}={value}" for name, value in node.patch_env().items() if name not in node.launch.env)
        notes += [f"A patch needs {variable}, which only recreating the container can set." for variable in unset]
    return notes


def _card_models(node: Node) -> str:
    """Return the cards' model names, or "" if the vendor's tool ixsmi can't be run.

    ixsmi is used because it creates no CUDA context on a card that is serving.
    """
    command = ["ixsmi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        listing = node.place.machine.run(command, node.launch.context(), timeout=15).stdout
    except Refusal:
        return ""
    return ", ".join(sorted(set(listing.decode(errors="replace").splitlines())))
