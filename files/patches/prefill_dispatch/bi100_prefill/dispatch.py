"""PagedAttention.forward_prefix: run the chosen kernel, survive its failure, and leave evidence."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import torch

from .batch import FP8_TYPES, Batch, Geometry, Lengths, OverBudget
from .card import identify, synchronize
from .catalog import SAFE, Kernel, candidates, describe
from .choice import RISKY, Choice, Verdict, choose, is_risky, ruled_out
from .runtime import DIED, Evidence, Runtime

logger = logging.getLogger(__name__)  # under vLLM's own logger


@dataclass
class _Route:
    """What this process knows about the kernels for one geometry."""

    verdicts: dict[Kernel, Verdict]
    fingerprints: dict[Kernel, str]
    choice: Choice
    launched: set[tuple[str, str]] = field(default_factory=set)  # kernel and class of shape


class Dispatcher:
    """Made when vLLM is imported, so it reads the stamp of the files that this process runs."""

    def __init__(self, runtime: Runtime | None = None) -> None:
        self._runtime = runtime or Runtime.from_stamp()
        self._routes: dict[Geometry, _Route] = {}
        self._barred: dict[Kernel, Verdict] = {}
        self._step: tuple[torch.Tensor | None, torch.Tensor | None, torch.Tensor | None] = (None, None, None)
        self._lengths = Lengths((), (), ())
        self._calls: Counter[str] = Counter()
        self._cached_calls: Counter[str] = Counter()
        self._evidence_due = True
        self._announced = False

    def forward_prefix(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache_dtype: str,
        key_cache: torch.Tensor,
        value_cache: torch.Tensor,
        block_tables: torch.Tensor,
        query_start_loc: torch.Tensor,
        seq_lens_tensor: torch.Tensor,
        context_lens: torch.Tensor,
        max_query_len: int,
        alibi_slopes: torch.Tensor | None = None,
        sliding_window: int | None = None,
        k_scale: float = 1.0,
        v_scale: float = 1.0,
        is_causal_decoder: bool = False,  # passed by some sites' trees; attention is causal either way
    ) -> torch.Tensor:
        # vLLM builds these tensors anew for each step, and hands the same ones to every layer.
        step = self._step
        if step[0] is not query_start_loc or step[1] is not seq_lens_tensor or step[2] is not context_lens:
            self._lengths = Lengths.fetch(query_start_loc, seq_lens_tensor, context_lens)
            self._step = (query_start_loc, seq_lens_tensor, context_lens)
            self._evidence_due = True
        lengths = self._lengths
        batch = Batch(
            query,
            key,
            value,
            key_cache,
            value_cache,
            block_tables,
            query_start_loc,
            seq_lens_tensor,
            context_lens,
            lengths,
            kv_cache_dtype,
            alibi_slopes,
            max(sliding_window or 0, 0),
            k_scale,
            v_scale,
        )
        geometry = batch.geometry
        if lengths.max_context > block_tables.shape[1] * geometry.block_size:
            raise ValueError(
                f"The block table is too narrow: {block_tables.shape[1]} blocks of {geometry.block_size} tokens can't "
                f"hold a context of {lengths.max_context}. With chunked prefill and prefix caching both on, vLLM 0.6.3 "
                "does this unless the patch prefix_cache_fix is applied."
            )
        route = self._routes.get(geometry) or self._add_route(batch)
        kernel, output = self._serve(route, batch)
        self._calls[kernel.name] += 1
        if lengths.max_context:
            self._cached_calls[kernel.name] += 1
        if self._evidence_due:
            self._write_evidence()
        return output

    def _serve(self, route: _Route, batch: Batch) -> tuple[Kernel, torch.Tensor]:
        shape_class = batch.lengths.shape_class
        while (kernel := route.choice.kernels[shape_class]) is not SAFE:
            try:
                if (kernel.name, shape_class) in route.launched:
                    return kernel, kernel.run(batch)
                return kernel, self._first_launch(route, kernel, batch)
            except (OverBudget, torch.cuda.OutOfMemoryError):
                self._runtime.unmark(route.fingerprints[kernel])
                break  # for this call only. Leaving the handler frees what the kernel held
            except Exception as error:
                self._bar(kernel, error)
        return SAFE, SAFE.run(batch)

    def _first_launch(self, route: _Route, kernel: Kernel, batch: Batch) -> torch.Tensor:
        self._runtime.mark(route.fingerprints[kernel])
        output = kernel.run(batch)
        synchronize(output.device)
        self._runtime.unmark(route.fingerprints[kernel])
        route.launched.add((kernel.name, batch.lengths.shape_class))
        if kernel.family == "triton" and not self._announced:
            self._announced = True
            logger.info("[paged_attn] Triton prefill kernel: SUCCESS")
        return output

    def _bar(self, kernel: Kernel, error: Exception) -> None:
        if kernel.family == "triton":
            logger.warning("[paged_attn] Triton prefill failed: %s", describe(error))
            logger.warning("[paged_attn] Falling back to PyTorch prefill permanently")
        else:
            logger.warning("[paged_attn] The %s prefill failed, and won't run again: %s", kernel.name, describe(error))
        self._barred[kernel] = Verdict("error", f"while serving: {describe(error)}")
        for route in self._routes.values():
            route.choice = choose(route.verdicts, self._barred)
        self._evidence_due = True

    def _add_route(self, batch: Batch) -> _Route:
        _check_cache_type(batch)
        geometry, card = batch.geometry, identify(batch.query.device)
        verdicts, fingerprints = {}, {}
        for kernel in candidates(geometry):
            verdict = ruled_out(kernel, geometry)
            if verdict is None:
                fingerprint = fingerprints[kernel] = kernel.fingerprint(geometry, card)
                unproven = RISKY if is_risky(kernel, card) else f"no verdict for {geometry} on {card.name}"
                verdict = self._runtime.verdict(fingerprint) or Verdict("not_tried", unproven)
                if self._runtime.died_in(fingerprint):
                    self._barred.setdefault(kernel, DIED)
            verdicts[kernel] = verdict
        route = self._routes[geometry] = _Route(verdicts, fingerprints, choose(verdicts, self._barred))
        logger.info("[paged_attn] Prefill kernel %s: %s", route.choice.kernel.name, route.choice.reason)
        self._evidence_due = True
        return route

    @cached_property
    def _evidence(self) -> Evidence:
        """Opened on first use, which is in the worker, once it has its rank."""
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return Evidence(self._runtime, torch.distributed.get_rank(), torch.distributed.get_world_size())
        return Evidence(self._runtime, 0, 1)

    def _write_evidence(self) -> None:
        self._evidence_due = False
        choice = max((route.choice for route in self._routes.values()), key=lambda choice: choice.path == "triton")
        self._evidence.write(
            path=choice.path,
            kernel=choice.kernel.name,
            reason=choice.reason,
            calls=self._calls,
            cached_calls=self._cached_calls,
        )


def _check_cache_type(batch: Batch) -> None:
    name, stored = batch.kv_cache_dtype, batch.key_cache.dtype
    if name != "auto" and name not in FP8_TYPES:
        raise ValueError(f"Unknown kv_cache_dtype {name!r}. The choices are auto, {', '.join(FP8_TYPES)}.")
    if (name in FP8_TYPES) != (stored == torch.uint8):
        raise ValueError(f"kv_cache_dtype is {name!r}, but the cache holds {stored}.")
