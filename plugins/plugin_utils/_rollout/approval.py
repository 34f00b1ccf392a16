"""Check that a run would still do what the reviewed plan in bi100_plan says."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...module_utils._base.errors import Refusal
from ...module_utils._base.text import first_few
from .state import Json

MAX_BYTES = 256 << 20
_SHOWN = 8


def read(path: Path) -> Json:
    """Return the report in the file that bi100_plan names, or refuse a file that is no plan."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Refusal(f"bi100_plan names {path}, which is larger than {MAX_BYTES >> 20} MiB.")
        plan = json.loads(path.read_bytes())
    except OSError as error:
        raise Refusal(f"bi100_plan names {path}, which can't be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise Refusal(f"bi100_plan names {path}, which isn't JSON ({error}). Give a plan's .json file.") from None
    if not (isinstance(plan, dict) and plan.get("schema") and plan.get("check_mode") and not plan.get("audit")):
        raise Refusal(f"bi100_plan names {path}, which is not the report of a plan. Make one with plan.yml.")
    return plan


def check(plan: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Refuse a run that differs from the reviewed plan. Both are reports, and `now` is this run's own plan."""
    nodes_by_change: dict[str, list[str]] = {}
    try:
        for name in [name for name in now["nodes"] if name in plan["nodes"]]:
            for change in _node_changes(plan["nodes"][name], now["nodes"][name]):
                nodes_by_change.setdefault(change, []).append(name)
        changes = list(_fleet_changes(plan, now))
        changes += [f"{first_few(names)}: {change}" for change, names in nodes_by_change.items()]
        if not changes and plan["waves"] != now["waves"]:
            changes = ["the waves are others"]
    except (KeyError, TypeError, AttributeError):
        raise Refusal("bi100_plan is incomplete: it was edited, or made by an earlier release. Plan again.") from None
    if changes:
        listed = first_few(changes, _SHOWN, separator="; ", conjunction="; and ")
        raise Refusal(f"Since the plan in bi100_plan was made, {listed}. Plan again.")


def _fleet_changes(plan: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    """Yield how the job and the set of nodes have changed since the plan."""
    if plan["job"] != now["job"]:
        yield f"the job has changed from {plan['job']} to {now['job']}"
    if joined := [name for name in now["nodes"] if name not in plan["nodes"]]:
        yield f"{first_few(joined)} joined the run"
    if left := [name for name in plan["nodes"] if name not in now["nodes"]]:
        yield f"{first_few(left)} left the run"


def _differing_keys(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Return the keys whose values differ between two mappings."""
    return sorted(name for name in {*then, *now} if then.get(name) != now.get(name))


def _node_changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    """Yield how a node has changed since the plan."""
    if bool(then.get("maintenance")) != bool(now.get("maintenance")):
        yield "it went into maintenance" if now.get("maintenance") else "it left maintenance"
    elif "plan" in then and "plan" in now:
        yield from _plan_changes(then["plan"], now["plan"])
        if then.get("balancer", {}).get("states") != now.get("balancer", {}).get("states"):
            yield "its state in the balancer changed"
    elif "plan" in then or "plan" in now:
        yield f"it is {now['outcome']} now" if "plan" in then else f"it is no longer {then['outcome']}"


def _plan_changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    """Yield how a node's two plans differ. A difference that only follows from one already named is left out."""
    old = then["basis"]
    new = now["basis"]
    changes = [f"{name} changed" for name in _differing_keys(old["inputs"], new["inputs"])]
    changes += [f"the patch {name} changed" for name in _differing_keys(old.get("patches", {}), new.get("patches", {}))]
    if then["previous_generation"] != now["previous_generation"]:
        changes.append(f"its files went from generation {then['previous_generation']} to {now['previous_generation']}")
    disturbed_then = {*then.get("drift", ()), *then.get("lost", ())}
    disturbed_now = {*now.get("drift", ()), *now.get("lost", ())}
    if paths := sorted(disturbed_then.symmetric_difference(disturbed_now)):
        changes.append(f"{first_few(paths)} changed on the node")
    if old.get("running") != new.get("running"):
        changes.append("its server was started with other settings")
    settings_then = {setting["name"]: setting for setting in then["settings"]}
    settings_now = {setting["name"]: setting for setting in now["settings"]}
    settings = _differing_keys(settings_then, settings_now)
    if settings and not changes:
        changes.append(f"{first_few(settings)} would change otherwise")
    if not changes and (then["generation"], old.get("wanted")) != (now["generation"], new.get("wanted")):
        changes.append("the release that it would get is another")
    if not changes and then["reasons"] != now["reasons"]:
        changes.append(f"its state changed: {'; '.join(now['reasons']) or 'it needs no restart'}")
    yield from changes
