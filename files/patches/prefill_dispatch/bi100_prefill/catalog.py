"""The candidate kernels, and the fingerprint that ties a verdict to one of them."""

from __future__ import annotations

import ast
import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from . import own, settings
from .batch import Geometry
from .card import Card

PACKAGE = Path(__file__).parent
RELEASE_TILES = ((64, 4), (128, 8), (32, 4))
PAGED_TILE_NAMES = ("rows", "keys", "warps", "stages")
EVERYTHING = frozenset({"ALiBi", "a sliding window", "fp8"})
RISKS = {"fused": 1, "triton": 2}  # by family
PAGED_ATTN = "../attention/ops/paged_attn.py"
# A change to what a kernel is given, or to how it is judged, voids every verdict.
SHARED_SOURCES = ("batch.py", "trial.py", "prompts.py")


@dataclass(frozen=True)
class Kernel:
    """One way to compute attention: a module of kernels/, with the options that it is run with."""

    name: str
    family: str  # torch, half, site, fused or triton
    module: str  # in kernels/
    sources: tuple[str, ...] = ()  # files outside kernels/ that decide what it computes
    extras: frozenset[str] = frozenset()  # those of Geometry.extras that it covers
    options: dict[str, int] = field(default_factory=dict, compare=False)  # of its module's `run`, such as tiles

    @cached_property
    def run(self) -> Callable[[Any], torch.Tensor]:
        """The function that serves a call."""
        return partial(self._code.run, **self.options)

    @property
    def attend(self) -> Callable[[Any], torch.Tensor]:
        """The function that computes every row with this kernel.

        `run` may leave some rows or small calls to float32.
        """
        if self.decodes or self.is_sites:
            return self.run
        return partial(self._code.attend, **self.options)

    @property
    def _code(self) -> ModuleType:
        return import_module(f"{__package__}.kernels.{self.module}")

    @property
    def decodes(self) -> bool:
        return self.module.startswith("decode")

    @property
    def is_sites(self) -> bool:
        """Whether this is a function that the site has written into its own paged_attn.py."""
        return self.module.endswith("site")

    @property
    def is_last_resort(self) -> bool:
        """Whether this is the float32 kernel, which takes any call that the others can't."""
        return self.family == "torch"

    @property
    def path(self) -> str:
        """How reports name the path: `triton` or `fallback`.

        A site's function may leave Triton without a word, so only our kernels can vouch for that path.
        """
        return "triton" if self.family == "triton" and not self.is_sites else "fallback"

    @property
    def risk(self) -> int:
        """A rank for how likely a launch is to hang the card. Kernels are tried from the lowest to the highest."""
        return RISKS.get(self.family, 0)

    def obstacle(self, geometry: Geometry) -> str | None:
        """Return why the kernel can't be launched at all, if so."""
        if missing := geometry.extras - self.extras:
            return f"does not cover {' or '.join(sorted(missing))}"
        if self.family == "half" and geometry.dtype == torch.float32:
            return "does not cover float32"
        if self.module == "site" and not (own.forward_prefix() or own.prefix_fallback()):
            return "the tree has neither a forward_prefix of its own nor _forward_prefix_pytorch"
        try:
            self.run  # noqa: B018
        except Exception as error:  # a Triton that doesn't suit its platform raises anything
            return describe(error)
        return None

    def fingerprint(self, geometry: Geometry, card: Card) -> str:
        """Hash all that a verdict depends on.

        ALiBi is left out: the probe isn't told of it, and tries a kernel that covers it both ways.
        """
        triton = _triton_version() if self.family == "triton" else None
        shape = tuple(geometry._replace(alibi=False))
        facts = (self.name, self.options, shape, card, torch.__version__, triton, settings.SCRATCH_MIB)
        digest = hashlib.sha256(repr(facts).encode())
        ours = [f"kernels/{module}.py" for module in _with_imports(self.module)]
        for source in (*ours, *SHARED_SOURCES, *self.sources):
            with suppress(FileNotFoundError):  # the kernel is then unavailable
                digest.update((PACKAGE / source).read_bytes())
        return digest.hexdigest()[:32]

    def identity(self, geometry: Geometry, card: Card) -> str:
        """Hash the kernel itself. Unlike a site kernel's fingerprint, this ignores the rest of paged_attn.py."""
        if not self.is_sites:
            return self.fingerprint(geometry, card)
        if self.decodes:
            function = own.forward_decode()
        elif self.options.get("inner"):
            function = own.prefix_fallback()
        else:
            function = own.forward_prefix()
        return hashlib.sha256(own.source(function).encode()).hexdigest() if function else ""


SAFE = Kernel("safe", "torch", "safe", extras=EVERYTHING)
HALF = Kernel("half", "half", "half")
SITE = Kernel("site", "site", "site", (PAGED_ATTN,))
FUSED = Kernel("fused", "fused", "fused")
PAGED = Kernel("triton_paged", "triton", "paged")
# With ALiBi the release launches another kernel, which the probe doesn't try.
RELEASE = Kernel("triton_release", "triton", "release", ("../attention/ops/prefix_prefill.py",), EVERYTHING - {"ALiBi"})

DECODE_SAFE = Kernel("decode_safe", "torch", "decode_safe", extras=EVERYTHING)
DECODE_HALF = Kernel("decode_half", "half", "decode_half")
DECODE_SITE = Kernel("decode_site", "site", "decode_site", (PAGED_ATTN,))
DECODE_TRITON = Kernel("decode_triton", "triton", "decode_split")


def candidates(geometry: Geometry) -> list[Kernel]:
    """Return the prefill kernels that the settings allow, and the site's. A kernel's other tiles follow it."""
    kernels = [SAFE, *_site_kernels()]
    if settings.FALLBACK != "site":
        kernels += [kernel for kernel in (HALF, FUSED) if kernel.name in settings.KERNELS]
    if "triton_release" in settings.KERNELS:
        kernels += _release_variants()
    if "triton_paged" in settings.KERNELS:
        kernels += _paged_variants(geometry)
    return _least_risky_first(kernels)


def decode_candidates(_geometry: Geometry) -> list[Kernel]:
    """Return the site's decode kernel, and each of ours whose prefill kernel the settings allow."""
    kernels = [DECODE_SAFE, *sites_own(decode=True)]
    if "half" in settings.KERNELS:
        kernels.append(DECODE_HALF)
    if "triton_paged" in settings.KERNELS:
        kernels.append(DECODE_TRITON)
    return _least_risky_first(kernels)


def sites_own(decode: bool) -> list[Kernel]:
    """Return the site's functions for this work, whatever the settings say: the whole one first."""
    if decode:
        function = own.forward_decode()
        return [replace(DECODE_SITE, family=own.family(function))] if function else []
    kernels = []
    if whole := own.forward_prefix():
        kernels.append(replace(SITE, family=own.family(whole)))
    if inner := own.prefix_fallback():
        kernels.append(replace(SITE, family=own.family(inner), options={"inner": True}))
    return kernels


def describe(error: BaseException) -> str:
    """Put an exception on one line. A compiler's message can be pages long, and ends with the cause."""
    message = " ".join(str(error).split())
    if len(message) > 400:
        message = f"{message[:200]} ... {message[-200:]}"
    return f"{type(error).__name__}: {message}"


def _least_risky_first(kernels: list[Kernel]) -> list[Kernel]:
    return sorted(kernels, key=lambda kernel: kernel.risk)


def _site_kernels() -> list[Kernel]:
    """Return the site's prefill kernels that compete.

    That is its forward_prefix. Where the site's code is to be the fallback, which must be free of Triton, the function
    behind it may come first.
    """
    kernels = sites_own(decode=False)
    whole = next((kernel for kernel in kernels if not kernel.options), None)
    inner = next((kernel for kernel in kernels if kernel.options), None)
    if settings.FALLBACK != "site":
        return [whole] if whole else []
    if whole and inner and whole.family not in ("site", inner.family):
        return [inner, replace(whole, name=f"site_{whole.family}")]
    return [whole or inner or SITE]


def _with_imports(module: str) -> list[str]:
    """Return a module of kernels/, and all there that it imports, directly or not."""
    modules = [module]
    for importer in modules:  # grows on the way
        modules += [name for name in _imports(importer) if name not in modules]
    return modules


@cache
def _imports(module: str) -> list[str]:
    """Return the modules of kernels/ that this one imports directly."""
    names = set()
    for node in ast.walk(ast.parse((PACKAGE / "kernels" / f"{module}.py").read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.level == 1:
            names |= {node.module} if node.module else {alias.name for alias in node.names}
    return sorted(names)


def _triton_version() -> str | None:
    try:
        return import_module("triton").__version__
    except Exception:  # the kernel is then unavailable
        return None


def _release_variants() -> list[Kernel]:
    """Return vLLM's own Triton kernel at each size of tile. Without the patch triton_tiles, it has only one."""
    if find_spec("vllm.bi100_tiles") is None:
        return [RELEASE]
    module = import_module("vllm.bi100_tiles")
    tiles = dict.fromkeys([(module.BLOCK, module.NUM_WARPS), *RELEASE_TILES])
    return _variants(RELEASE, [{"block": block, "warps": warps} for block, warps in tiles])


def _paged_variants(geometry: Geometry) -> list[Kernel]:
    """Return our Triton kernel at each size of tile. The first fits the 128 KiB of shared memory of a BI-V100."""
    return _variants(PAGED, [dict(zip(PAGED_TILE_NAMES, sizes, strict=True)) for sizes in _paged_tiles(geometry)])


def _paged_tiles(geometry: Geometry) -> list[tuple[int, int, int, int]]:
    """Return the sizes of tile to try for these heads, each in the order of PAGED_TILE_NAMES."""
    if geometry.head_size > 128:
        return [(64, 32, 4, 2), (128, 64, 8, 2)]
    return [(64, 64, 4, 2), (128, 64, 8, 5)]


def _variants(kernel: Kernel, tiles: list[dict[str, int]]) -> list[Kernel]:
    """Return the kernel at each size of tile. All but the first have their sizes added to the name."""
    variants = [replace(kernel, options=tiles[0])]
    for sizes in tiles[1:]:
        suffix = "_".join(str(size) for size in sizes.values())
        variants.append(replace(kernel, name=f"{kernel.name}_{suffix}", options=sizes))
    return variants
