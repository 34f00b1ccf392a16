"""Whether a run would do what a plan that someone has reviewed said it would."""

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
    """Both are reports, and `now` is that of this run's own planning."""
    alike: dict[str, list[str]] = {}
    try:
        for name in [name for name in now["nodes"] if name in plan["nodes"]]:
            for change in _of_node(plan["nodes"][name], now["nodes"][name]):
                alike.setdefault(change, []).append(name)
        changes = [*_of_fleet(plan, now), *(f"{first_few(names)}: {change}" for change, names in alike.items())]
        if not changes and plan["waves"] != now["waves"]:
            changes = ["the waves are others"]
    except (KeyError, TypeError, AttributeError):
        raise Refusal("bi100_plan is incomplete: it was edited, or made by an earlier release. Plan again.") from None
    if changes:
        listed = first_few(changes, _SHOWN, separator="; ", conjunction="; and ")
        raise Refusal(f"Since the plan in bi100_plan was made, {listed}. Plan again.")


def _of_fleet(plan: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    if plan["job"] != now["job"]:
        yield f"the job has changed from {plan['job']} to {now['job']}"
    for one, other, words in ((now, plan, "joined the run"), (plan, now, "left the run")):
        if names := [name for name in one["nodes"] if name not in other["nodes"]]:
            yield f"{first_few(names)} {words}"


def _differing(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return sorted(name for name in {*then, *now} if then.get(name) != now.get(name))


def _of_node(then: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    if bool(then.get("maintenance")) != bool(now.get("maintenance")):
        yield "it went into maintenance" if now.get("maintenance") else "it left maintenance"
    elif "plan" in then and "plan" in now:
        yield from _of_plans(then["plan"], now["plan"])
        if then.get("balancer", {}).get("states") != now.get("balancer", {}).get("states"):
            yield "its state in the balancer changed"
    elif "plan" in then or "plan" in now:
        yield f"it is {now['outcome']} now" if "plan" in then else f"it is no longer {then['outcome']}"


def _of_plans(then: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    """What merely follows from a change that is named is left out."""
    old, new = then["basis"], now["basis"]
    found = [f"{name} changed" for name in _differing(old["inputs"], new["inputs"])]
    found += [f"the patch {name} changed" for name in _differing(old.get("patches", {}), new.get("patches", {}))]
    if then["previous_generation"] != now["previous_generation"]:
        found.append(f"its files went from generation {then['previous_generation']} to {now['previous_generation']}")
    if paths := sorted({*then.get("drift", ()), *then.get("lost", ())} ^ {*now.get("drift", ()), *now.get("lost", ())}):
        found.append(f"{first_few(paths)} changed on the node")
    if old.get("running") != new.get("running"):
        found.append("its server was started with other settings")
    settings = _differing(*({each["name"]: each for each in plan["settings"]} for plan in (then, now)))
    if settings and not found:
        found.append(f"{first_few(settings)} would change otherwise")
    if not found and (then["generation"], old.get("wanted")) != (now["generation"], new.get("wanted")):
        found.append("the release that it would get is another")
    if not found and then["reasons"] != now["reasons"]:
        found.append(f"its state changed: {'; '.join(now['reasons']) or 'it needs no restart'}")
    yield from found
