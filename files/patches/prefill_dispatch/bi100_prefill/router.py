"""Run the kernel that the verdicts choose, survive its failure, and count what ran."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from .batch import FP8_TYPES, Batch, DecodeStep, Geometry, OverBudget
from .card import identify, synchronize
from .catalog import Kernel, describe, sites_own
from .choice import Choice, choose, ruled_out, without_consent
from .runtime import DIED, Runtime
from .verdict import Cause, Verdict

logger = logging.getLogger(__name__)  # under vLLM's own logger


@dataclass
class KernelRoute:
    """The verdicts and the chosen kernels for one geometry, and which of them this process has launched."""

    geometry: Geometry
    verdicts: dict[Kernel, Verdict]
    fingerprints: dict[Kernel, str]
    choice: Choice
    launched: set[tuple[str, str]] = field(default_factory=set)  # kernel and class of shape


class Router:
    """Chooses and runs the kernels of one kind of `work`, which is prefill or decode.

    `changed` is true when the worker's evidence is out of date. A dispatcher then writes `summary()` to it.
    """

    def __init__(self, work: str, candidates: Callable[[Geometry], list[Kernel]], runtime: Runtime) -> None:
        self._work = work
        self._candidates = candidates
        self._runtime = runtime
        self._routes: dict[Geometry, KernelRoute] = {}
        self._barred: dict[Kernel, Verdict] = {}
        self._calls: Counter[str] = Counter()
        self._announced = False
        self._has_handed_over = False
        self.changed = True

    def route(self, batch: Batch | DecodeStep) -> KernelRoute:
        """Return the route for the batch's geometry, which is worked out on first use."""
        geometry = batch.geometry
        return self._routes.get(geometry) or self._add_route(geometry, batch.query.device)

    def serve(self, route: KernelRoute, batch: Batch | DecodeStep) -> tuple[Kernel, torch.Tensor]:
        """Run the batch and count the call. Return the kernel that ran, and its output."""
        _check_cache_type(batch)
        kernel, output = self._first_that_works(route, batch)
        self._calls[kernel.name] += 1
        return kernel, output

    def hand_over(self, route: KernelRoute, batch: Batch | DecodeStep, error: Exception) -> tuple[Kernel, torch.Tensor]:
        """Run the site's own function on a call that failed here with `error`. Return it as a kernel, and its output.

        If the site has none that is safe to run, raise `error`.
        """
        kernels = [kernel for kernel in sites_own(decode=self._work == "decode") if self._may_stand_in(route, kernel)]
        if not kernels:
            raise error
        if not self._has_handed_over:
            self._has_handed_over = True
            message = "[paged_attn] Your own %s takes calls that no built-in kernel can serve. The first: %s"
            logger.warning(message, self._work, describe(error))
        output = kernels[0].run(batch)
        self._calls[kernels[0].name] += 1
        return kernels[0], output

    def summary(self) -> dict[str, Any]:
        """Return the fields for the worker's evidence, and clear `changed`.

        A model's layers may have several geometries. The fields describe one that runs Triton or that was probed, if
        any.
        """
        self.changed = False

        def preference(route: KernelRoute) -> tuple[bool, bool]:
            was_probed = any(verdict.is_ok for verdict in route.verdicts.values())
            return route.choice.path == "triton", was_probed

        route = max(self._routes.values(), key=preference)
        return {
            **route.choice.summary(),
            "calls": self._calls,
            "fingerprints": {kernel.name: fingerprint for kernel, fingerprint in route.fingerprints.items()},
            "geometry": str(route.geometry),
        }

    def _may_stand_in(self, route: KernelRoute, kernel: Kernel) -> bool:
        """Return whether a site's function may take a call that our kernels failed on, although it wasn't chosen.

        One in plain PyTorch may unless it has hung or crashed. One that reaches Triton or fused attention needs an
        `ok`.
        """
        # Only _forward_prefix_pytorch has options. It would ignore ALiBi, a window or fp8, and so give wrong results.
        if kernel.options and route.geometry.extras:
            return False
        verdict = self._barred.get(kernel) or route.verdicts.get(kernel) or Verdict("not_tried")
        if kernel.family == "site":
            return verdict.verdict not in ("hung", "crashed")
        return verdict.is_ok

    def _first_that_works(self, route: KernelRoute, batch: Batch | DecodeStep) -> tuple[Kernel, torch.Tensor]:
        """Try the kernels in the order of their ranking, and return the one that ran with its output.

        A kernel that lacks memory is skipped for this call only. One that fails otherwise never runs again in this
        process. An error of the last resort is raised.
        """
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

    def _first_launch(self, route: KernelRoute, kernel: Kernel, batch: Batch | DecodeStep) -> torch.Tensor:
        """Run a kernel for the first time on a class of shape, and wait until the card has finished.

        A marker file exists meanwhile. If this process dies or hangs, the file stays, and the next server avoids the
        kernel.
        """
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
        """Log a kernel's failure, and choose again without it for the rest of this process's life."""
        if kernel.path == "triton":
            logger.warning("[paged_attn] Triton %s failed: %s", self._work, describe(error))
            logger.warning("[paged_attn] Falling back to PyTorch %s permanently", self._work)
        else:
            logger.warning(
                "[paged_attn] The %s %s failed, and won't run again: %s", kernel.name, self._work, describe(error)
            )
        self._barred[kernel] = Verdict("error", f"while serving: {describe(error)}", cause=Cause.FAILED_SERVING)
        for route in self._routes.values():
            route.choice = choose(route.verdicts, self._barred)
        self.changed = True

    def _add_route(self, geometry: Geometry, device: torch.device) -> KernelRoute:
        """Read the stored verdicts for a new geometry, choose its kernels, and keep the result."""
        card = identify(device)
        unprobed = Verdict("not_tried", f"no verdict for {geometry} on {card.name}", cause=Cause.UNPROBED)
        verdicts = {}
        fingerprints = {}
        for kernel in self._candidates(geometry):
            if verdict := ruled_out(kernel, geometry):
                verdicts[kernel] = verdict
                continue
            fingerprint = kernel.fingerprint(geometry, card)
            fingerprints[kernel] = fingerprint
            verdicts[kernel] = self._runtime.verdict(fingerprint) or without_consent(kernel, card) or unprobed
            if self._runtime.died_in(fingerprint):
                self._barred.setdefault(kernel, DIED)
        route = KernelRoute(geometry, verdicts, fingerprints, choose(verdicts, self._barred))
        self._routes[geometry] = route
        logger.info("[paged_attn] %s kernel %s: %s", self._work.title(), route.choice.kernel.name, route.choice.reason)
        self.changed = True
        return route


def _check_cache_type(batch: Batch | DecodeStep) -> None:
    """Refuse a kv_cache_dtype that is unknown, or that doesn't match what the cache holds."""
    name = batch.kv_cache_dtype
    stored = batch.key_cache.dtype
    if name != "auto" and name not in FP8_TYPES:
        raise ValueError(f"Unknown kv_cache_dtype {name!r}. The choices are auto, {', '.join(FP8_TYPES)}.")
    named_fp8 = name in FP8_TYPES
    holds_fp8 = stored == torch.uint8
    if named_fp8 != holds_fp8:
        raise ValueError(f"kv_cache_dtype is {name!r}, but the cache holds {stored}.")
