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
from typing import Any

import torch

from . import own, settings
from .batch import Geometry
from .card import Card

PACKAGE = Path(__file__).parent
RELEASE_TILES = ((64, 4), (128, 8), (32, 4))
PAGED_TILE_NAMES = ("rows", "keys", "warps", "stages")
EVERYTHING = frozenset({"ALiBi", "a sliding window", "fp8"})
PAGED_ATTN = "../attention/ops/paged_attn.py"


@dataclass(frozen=True)
class Kernel:
    name: str
    family: str  # torch, half, site, fused or triton
    module: str  # in kernels/
    sources: tuple[str, ...] = ()  # other files that decide what it computes
    extras: frozenset[str] = frozenset()  # those of Geometry.extras that it covers
    options: dict[str, int] = field(default_factory=dict, compare=False)  # of its module's `run`, such as tiles

    @cached_property
    def run(self) -> Callable[[Any], torch.Tensor]:
        return partial(import_module(f"{__package__}.kernels.{self.module}").run, **self.options)

    @property
    def decodes(self) -> bool:
        return self.module.startswith("decode")

    @property
    def is_sites(self) -> bool:
        return self.module.endswith("site")

    @property
    def is_last_resort(self) -> bool:
        return self.family == "torch"

    @property
    def path(self) -> str:
        """A site's function may leave Triton without a word, so only our kernels can vouch for that path."""
        return "triton" if self.family == "triton" and not self.is_sites else "fallback"

    def obstacle(self, geometry: Geometry) -> str | None:
        """Why the kernel can't be launched at all, if so."""
        if missing := geometry.extras - self.extras:
            return f"does not cover {' or '.join(sorted(missing))}"
        if self.family == "half" and geometry.dtype == torch.float32:
            return "does not cover float32"
        if self.is_sites and not self.decodes and not (own.forward_prefix() or own.prefix_fallback()):
            return "the tree has neither a forward_prefix of its own nor _forward_prefix_pytorch"
        try:
            self.run  # noqa: B018
        except Exception as error:  # a Triton that doesn't suit its platform raises anything
            return describe(error)
        return None

    def fingerprint(self, geometry: Geometry, card: Card) -> str:
        """The probe isn't told of ALiBi. It tries a kernel that covers it both ways, so the verdict holds for both."""
        triton = _triton_version() if self.family == "triton" else None
        shape = tuple(geometry._replace(alibi=False))
        facts = (self.name, self.options, shape, card, torch.__version__, triton, settings.SCRATCH_MIB)
        digest = hashlib.sha256(repr(facts).encode())
        for source in (f"kernels/{self.module}.py", "batch.py", "trial.py", *self.sources):
            with suppress(FileNotFoundError):  # the kernel is then unavailable
                digest.update((PACKAGE / source).read_bytes())
        return digest.hexdigest()[:32]


SAFE = Kernel("safe", "torch", "safe", ("kernels/groups.py",), EVERYTHING)
HALF = Kernel("half", "half", "half", ("kernels/groups.py", "kernels/products.py"))
SITE = Kernel("site", "site", "site", (PAGED_ATTN,))
FUSED = Kernel("fused", "fused", "fused", ("kernels/groups.py",))
PAGED = Kernel("triton_paged", "triton", "paged", ("kernels/paged_triton.py",))
# With ALiBi the release launches another kernel, which the probe doesn't try.
RELEASE = Kernel("triton_release", "triton", "release", ("../attention/ops/prefix_prefill.py",), EVERYTHING - {"ALiBi"})

DECODE_SAFE = Kernel("decode_safe", "torch", "decode_safe", ("kernels/safe.py", *SAFE.sources), EVERYTHING)
DECODE_HALF = Kernel("decode_half", "half", "decode_half", HALF.sources)
DECODE_SITE = Kernel("decode_site", "site", "decode_site", (PAGED_ATTN,))
DECODE_TRITON = Kernel("decode_triton", "triton", "decode_split", ("kernels/decode_triton.py", *PAGED.sources))


def candidates(geometry: Geometry) -> list[Kernel]:
    """The prefill kernels that the settings allow, and the site's. A kernel's other tiles follow it."""
    kernels = [SAFE, *_site_kernels()]
    if settings.FALLBACK != "site":
        kernels += [kernel for kernel in (HALF, FUSED) if kernel.name in settings.KERNELS]
    if "triton_release" in settings.KERNELS:
        kernels += _release_variants()
    if "triton_paged" in settings.KERNELS:
        kernels += _variants(
            PAGED, [dict(zip(PAGED_TILE_NAMES, tiles, strict=True)) for tiles in _paged_tiles(geometry)]
        )
    return _least_risky_first(kernels)


def decode_candidates(_geometry: Geometry) -> list[Kernel]:
    """Each of ours is allowed with the prefill kernel of its kind. A site's own always competes."""
    kernels = [DECODE_SAFE]
    if function := own.forward_decode():
        kernels.append(replace(DECODE_SITE, family=own.family(function)))
    if "half" in settings.KERNELS:
        kernels.append(DECODE_HALF)
    if "triton_paged" in settings.KERNELS:
        kernels.append(DECODE_TRITON)
    return _least_risky_first(kernels)


def describe(error: BaseException) -> str:
    """An exception on one line. A compiler's message can be pages long, and ends with the cause."""
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message if len(message) <= 400 else f'{message[:200]} ... {message[-200:]}'}"


def _least_risky_first(kernels: list[Kernel]) -> list[Kernel]:
    return sorted(kernels, key=lambda kernel: (kernel.family == "triton", kernel.family == "fused"))


def _site_kernels() -> list[Kernel]:
    """The site's forward_prefix. A fallback must be free of Triton, so that may be the function behind it."""
    whole, inner = own.forward_prefix(), own.prefix_fallback()
    kernels = [replace(SITE, family=own.family(whole))] if whole else []
    if settings.FALLBACK == "site" and inner and (not kernels or kernels[0].family not in ("site", own.family(inner))):
        renamed = [replace(kernel, name=f"site_{kernel.family}") for kernel in kernels]
        return [replace(SITE, family=own.family(inner), options={"inner": True}), *renamed]
    return kernels or ([SITE] if settings.FALLBACK == "site" else [])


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
    return [replace(kernel, name=name, options=sizes) for name, sizes in zip(names, tiles, strict=True)]
