"""What a Deployment's strategy lets its controller do, and the strategy that holds a rollout at one pod."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ...module_utils._base.errors import Refusal
from .._rollout.state import Json

# A minReadySeconds so long that the first new pod never counts as available. So no second pod is replaced.
HOLD = 10**9
_DEFAULT = "25%"
_ONE_BY_ONE = "RollingUpdate with maxSurge: 0 and maxUnavailable: 1"


def replicas(spec: Json) -> int:
    """Return the number of pods. A manifest may leave it out."""
    return 1 if spec.get("replicas") is None else int(spec["replicas"])


def _pods(spec: Json, limit: str) -> float:
    """Return `maxSurge` or `maxUnavailable` in pods, before rounding."""
    rolling = (spec.get("strategy") or {}).get("rollingUpdate") or {}
    value = rolling.get(limit, _DEFAULT)
    if isinstance(value, str) and value.endswith("%"):
        return int(value[:-1]) * replicas(spec) / 100
    return int(value)


def may_lose(spec: Json) -> int:
    """Return how many pods the controller may end before a new one serves."""
    surge = math.ceil(_pods(spec, "maxSurge"))
    unavailable = math.floor(_pods(spec, "maxUnavailable"))
    if not surge and not unavailable:
        return 1  # Kubernetes does the same, since the rollout could otherwise never begin
    return unavailable


def check(spec: Json) -> None:
    """Refuse a strategy that could stop every old pod before a new one has passed its gate."""
    kind = (spec.get("strategy") or {}).get("type") or "RollingUpdate"
    if kind != "RollingUpdate":
        raise Refusal(f"The Deployment's strategy is {kind}, which doesn't end pods in turn. Make it {_ONE_BY_ONE}.")
    count = replicas(spec)
    if count > 1 and may_lose(spec) >= count:
        raise Refusal(f"The Deployment's maxUnavailable lets all its {count} pods end at once. Make it {_ONE_BY_ONE}.")


def held(spec: Json) -> Json:
    """Return the strategy and deadlines under which exactly one new pod starts, and the rollout then waits."""
    unavailable = min(may_lose(spec), 1)
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1 - unavailable, "maxUnavailable": unavailable}}
    return {"strategy": strategy, "minReadySeconds": HOLD, "progressDeadlineSeconds": HOLD + 1}


def need_of_room(spec: Json) -> str:
    """Return a warning if the strategy needs spare cards for one more pod, with the remedy. Otherwise return ""."""
    if may_lose(spec):
        return ""
    price = "nothing serves" if replicas(spec) == 1 else "one pod fewer serves"
    return (
        "The Deployment's strategy ends no old pod before a new one serves, so it needs spare cards for one more pod. "
        f"Without them, make it {_ONE_BY_ONE}. Then {price} while a new one starts."
    )


def cautions(spec: Json) -> Iterator[str]:
    """Yield what the user should know of the strategy before a rollout."""
    if need := need_of_room(spec):
        yield need
    elif replicas(spec) == 1:
        yield "The Deployment has one pod, and its strategy ends that first. Nothing serves until the new one is ready."
