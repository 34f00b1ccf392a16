"""The candidate kernels, and the fingerprint that ties a verdict to one of them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch

from . import settings
from .batch import Batch, Geometry
from .card import Card

PACKAGE = Path(__file__).parent
RELEASE_TILES = ((64, 4), (128, 8), (32, 4))
PAGED_TILE_NAMES = ("rows", "keys", "warps", "stages")


@dataclass(frozen=True)
class Kernel:
    name: str
    family: str  # triton, fused or torch
    module: str  # in kernels/
    sources: tuple[str, ...] = ()  # other files that decide what it computes
    extras: frozenset[str] = frozenset()  # those of Geometry.extras that it covers
    tiles: dict[str, int] = field(default_factory=dict, compare=False)

    @cached_property
    def run(self) -> Callable[[Batch], torch.Tensor]:
        return partial(import_module(f"{__package__}.kernels.{self.module}").run, **self.tiles)

    def obstacle(self, geometry: Geometry) -> str | None:
        """Why the kernel can't be launched at all, if so."""
        if missing := geometry.extras - self.extras:
            return f"does not cover {' or '.join(sorted(missing))}"
        try:
            self.run  # noqa: B018
        except Exception as error:  # a Triton that doesn't suit its platform raises anything
            return describe(error)
        return None

    def fingerprint(self, geometry: Geometry, card: Card) -> str:
        triton = _triton_version() if self.family == "triton" else None
        facts = (self.name, self.tiles, tuple(geometry), card, torch.__version__, triton, settings.SCRATCH_MIB)
        digest = hashlib.sha256(repr(facts).encode())
        for source in (f"kernels/{self.module}.py", "batch.py", "trial.py", *self.sources):
            with suppress(FileNotFoundError):  # the kernel is then unavailable
                digest.update((PACKAGE / source).read_bytes())
        return digest.hexdigest()[:32]


SAFE = Kernel("safe", "torch", "safe", ("kernels/groups.py",), frozenset({"ALiBi", "a sliding window", "fp8"}))
SITE = Kernel("site", "torch", "site", ("../attention/ops/paged_attn.py",))
FUSED = Kernel("fused", "fused", "fused", ("kernels/groups.py",))
PAGED = Kernel("triton_paged", "triton", "paged", ("kernels/paged_triton.py",))
# With ALiBi the release launches another kernel, which the probe doesn't try.
RELEASE = Kernel(
    "triton_release",
    "triton",
    "release",
    ("../attention/ops/prefix_prefill.py",),
    frozenset({"a sliding window", "fp8"}),
)


def candidates(geometry: Geometry) -> list[Kernel]:
    """The kernels that the settings allow, the least risky first. A kernel's other tiles follow it."""
    kernels = [SAFE]
    if settings.FALLBACK == "site":
        kernels.append(SITE)
    elif "fused" in settings.KERNELS:
        kernels.append(FUSED)
    if "triton_release" in settings.KERNELS:
        kernels += _release_variants()
    if "triton_paged" in settings.KERNELS:
        kernels += _variants(
            PAGED, [dict(zip(PAGED_TILE_NAMES, tiles, strict=True)) for tiles in _paged_tiles(geometry)]
        )
    return kernels


def describe(error: BaseException) -> str:
    """An exception on one line. A compiler's message can be pages long, and ends with the cause."""
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message if len(message) <= 400 else f'{message[:200]} ... {message[-200:]}'}"


def _triton_version() -> str | None:
    try:
        return import_module("triton").__version__
    except Exception:  # the kernel is then unavailable
        return None


def _release_variants() -> list[Kernel]:
    if find_spec("vllm.bi100_tiles") is None:
        return [RELEASE]
    module = import_module("vllm.bi100_tiles")
    tiles = dict.fromkeys([(module.BLOCK, module.NUM_WARPS), *RELEASE_TILES])
    return _variants(RELEASE, [{"block": block, "warps": warps} for block, warps in tiles])


def _paged_tiles(geometry: Geometry) -> list[tuple[int, int, int, int]]:
    """The first fits the 128 KiB of shared memory of a BI-V100."""
    if geometry.head_size > 128:
        return [(64, 32, 4, 2), (128, 64, 8, 2)]
    return [(64, 64, 4, 2), (128, 64, 8, 5)]


def _variants(kernel: Kernel, tiles: list[dict[str, int]]) -> list[Kernel]:
    """The first keeps the kernel's name, and the others have their tiles added to it."""
    names = [kernel.name] + ["_".join([kernel.name, *map(str, other.values())]) for other in tiles[1:]]
    return [replace(kernel, name=name, tiles=sizes) for name, sizes in zip(names, tiles, strict=True)]
