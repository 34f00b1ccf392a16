"""Run the kernel that the verdicts choose, survive its failure, and count what ran."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from .batch import FP8_TYPES, Batch, Geometry, OverBudget, Step
from .card import identify, synchronize
from .catalog import Kernel, describe
from .choice import Choice, Verdict, choose, risk, ruled_out
from .runtime import DIED, Runtime

logger = logging.getLogger(__name__)  # under vLLM's own logger


@dataclass
class Route:
    """What this process knows about the kernels for one geometry."""

    geometry: Geometry
    verdicts: dict[Kernel, Verdict]
    fingerprints: dict[Kernel, str]
    choice: Choice
    launched: set[tuple[str, str]] = field(default_factory=set)  # kernel and class of shape


class Router:
    """For one kind of `work`, which is prefill or decode. `changed` says that the summary is due to be written."""

    def __init__(self, work: str, candidates: Callable[[Geometry], list[Kernel]], runtime: Runtime) -> None:
        self._work, self._candidates, self._runtime = work, candidates, runtime
        self._routes: dict[Geometry, Route] = {}
        self._barred: dict[Kernel, Verdict] = {}
        self._calls: Counter[str] = Counter()
        self._announced = False
        self.changed = True

    def route(self, batch: Batch | Step) -> Route:
        geometry = batch.geometry
        return self._routes.get(geometry) or self._add_route(geometry, batch.query.device)

    def serve(self, route: Route, batch: Batch | Step) -> tuple[Kernel, torch.Tensor]:
        if self.changed:
            _check_cache_type(batch)
        kernel, output = self._first_that_works(route, batch)
        self._calls[kernel.name] += 1
        return kernel, output

    def summary(self) -> dict[str, Any]:
        """For the evidence. Where layers differ in shape, it tells of the shape that was probed."""
        self.changed = False

        def standing(route: Route) -> tuple[bool, bool]:
            return route.choice.path == "triton", any(found.verdict == "ok" for found in route.verdicts.values())

        route = max(self._routes.values(), key=standing)
        return {
            "path": route.choice.path,
            "kernel": route.choice.kernel.name,
            "reason": route.choice.reason,
            "calls": self._calls,
            "fingerprints": {kernel.name: fingerprint for kernel, fingerprint in route.fingerprints.items()},
            "geometry": str(route.geometry),
        }

    def _first_that_works(self, route: Route, batch: Batch | Step) -> tuple[Kernel, torch.Tensor]:
        shape_class = batch.shape_class
        for kernel in route.choice.rankings[shape_class]:
            if kernel.is_last_resort:
                break
            try:
                if (kernel.name, shape_class) in route.launched:
                    return kernel, kernel.run(batch)
                return kernel, self._first_launch(route, kernel, batch)
            except (OverBudget, torch.cuda.OutOfMemoryError):  # for this call only
                self._runtime.unmark(route.fingerprints[kernel])
            except Exception as error:
                self._bar(kernel, error)
                return self._first_that_works(route, batch)
        return kernel, kernel.run(batch)

    def _first_launch(self, route: Route, kernel: Kernel, batch: Batch | Step) -> torch.Tensor:
        self._runtime.mark(route.fingerprints[kernel])
        output = kernel.run(batch)
        synchronize(output.device)
        self._runtime.unmark(route.fingerprints[kernel])
        route.launched.add((kernel.name, batch.shape_class))
        if kernel.path == "triton" and not self._announced:
            self._announced = True
            logger.info("[paged_attn] Triton %s kernel: SUCCESS", self._work)
        return output

    def _bar(self, kernel: Kernel, error: Exception) -> None:
        if kernel.path == "triton":
            logger.warning("[paged_attn] Triton %s failed: %s", self._work, describe(error))
            logger.warning("[paged_attn] Falling back to PyTorch %s permanently", self._work)
        else:
            logger.warning(
                "[paged_attn] The %s %s failed, and won't run again: %s", kernel.name, self._work, describe(error)
            )
        self._barred[kernel] = Verdict("error", f"while serving: {describe(error)}")
        for route in self._routes.values():
            route.choice = choose(route.verdicts, self._barred)
        self.changed = True

    def _add_route(self, geometry: Geometry, device: torch.device) -> Route:
        card = identify(device)
        verdicts, fingerprints = {}, {}
        for kernel in self._candidates(geometry):
            verdict = ruled_out(kernel, geometry)
            if verdict is None:
                fingerprint = fingerprints[kernel] = kernel.fingerprint(geometry, card)
                unproven = risk(kernel, card) or f"no verdict for {geometry} on {card.name}"
                verdict = self._runtime.verdict(fingerprint) or Verdict("not_tried", unproven)
                if self._runtime.died_in(fingerprint):
                    self._barred.setdefault(kernel, DIED)
            verdicts[kernel] = verdict
        route = self._routes[geometry] = Route(geometry, verdicts, fingerprints, choose(verdicts, self._barred))
        logger.info("[paged_attn] %s kernel %s: %s", self._work.title(), route.choice.kernel.name, route.choice.reason)
        self.changed = True
        return route


def _check_cache_type(batch: Batch | Step) -> None:
    name, stored = batch.kv_cache_dtype, batch.key_cache.dtype
    if name != "auto" and name not in FP8_TYPES:
        raise ValueError(f"Unknown kv_cache_dtype {name!r}. The choices are auto, {', '.join(FP8_TYPES)}.")
    if (name in FP8_TYPES) != (stored == torch.uint8):
        raise ValueError(f"kv_cache_dtype is {name!r}, but the cache holds {stored}.")
