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
# These files decide what a kernel is given and how it is judged. They are part of every fingerprint, so a change to one
# makes the probe test all kernels again.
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
        """Whether this is the float32 kernel, which needs no verdict and takes every call that the others can't."""
        return self.family == "torch"

    @property
    def path(self) -> str:
        """The word that reports use for this kernel: `triton` or `fallback`.

        A site's function always counts as `fallback`. Even if it can reach Triton, we can't see whether a call did.
        """
        return "triton" if self.family == "triton" and not self.is_sites else "fallback"

    @property
    def risk(self) -> int:
        """A rank for how likely a launch is to hang the card. Kernels are tried from the lowest to the highest."""
        return RISKS.get(self.family, 0)

    def obstacle(self, geometry: Geometry) -> str | None:
        """Return why the kernel can't be launched for this geometry at all, or None if it can."""
        if missing := geometry.extras - self.extras:
            return f"does not cover {' or '.join(sorted(missing))}"
        if self.family == "half" and geometry.dtype == torch.float32:
            return "does not cover float32"
        if self.module == "site" and not (own.forward_prefix() or own.prefix_fallback()):
            return "the tree has neither a forward_prefix of its own nor _forward_prefix_pytorch"
        try:
            # Reading this property imports the kernel's module, which shows whether that can be loaded.
            self.run  # noqa: B018
        except Exception as error:  # importing a Triton that was built for another platform can raise any exception
            return describe(error)
        return None

    def fingerprint(self, geometry: Geometry, card: Card) -> str:
        """Return a hash of all that a verdict depends on: the kernel's source, the geometry, the card and the versions.

        ALiBi is left out, because the probe's request doesn't say whether the model uses it. The probe tries a kernel
        that supports ALiBi both with and without it.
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
        """Return a hash by which a stored contest tells whether this kernel has changed.

        For our kernels it is the fingerprint. For a site's it covers only the function and what that calls, so that an
        edit elsewhere in paged_attn.py doesn't cause a new contest.
        """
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
# This is vLLM's own Triton kernel. For ALiBi, vLLM launches a different one that the probe doesn't test, so ALiBi
# counts as unsupported.
RELEASE = Kernel("triton_release", "triton", "release", ("../attention/ops/prefix_prefill.py",), EVERYTHING - {"ALiBi"})

DECODE_SAFE = Kernel("decode_safe", "torch", "decode_safe", extras=EVERYTHING)
DECODE_HALF = Kernel("decode_half", "half", "decode_half")
DECODE_SITE = Kernel("decode_site", "site", "decode_site", (PAGED_ATTN,))
DECODE_TRITON = Kernel("decode_triton", "triton", "decode_split")


def candidates(geometry: Geometry) -> list[Kernel]:
    """Return the prefill kernels that the settings allow, and the site's, with the least risky first.

    A Triton kernel appears once for each size of tile.
    """
    kernels = [SAFE, *_site_kernels()]
    if settings.FALLBACK != "site":
        kernels += [kernel for kernel in (HALF, FUSED) if kernel.name in settings.KERNELS]
    if "triton_release" in settings.KERNELS:
        kernels += _release_variants()
    if "triton_paged" in settings.KERNELS:
        kernels += _paged_variants(geometry)
    return _least_risky_first(kernels)


def decode_candidates(_geometry: Geometry) -> list[Kernel]:
    """Return the decode kernels: the last resort, the site's, and ours whose prefill counterpart the settings allow."""
    kernels = [DECODE_SAFE, *sites_own(decode=True)]
    if "half" in settings.KERNELS:
        kernels.append(DECODE_HALF)
    if "triton_paged" in settings.KERNELS:
        kernels.append(DECODE_TRITON)
    return _least_risky_first(kernels)


def sites_own(decode: bool) -> list[Kernel]:
    """Return the site's decode or prefill functions as kernels, whether or not the settings allow them.

    For prefill there may be two: its whole forward_prefix, and then its inner _forward_prefix_pytorch.
    """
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
    """Return an exception as one line. A long message keeps its start and its end, where compilers give the cause."""
    message = " ".join(str(error).split())
    if len(message) > 400:
        message = f"{message[:200]} ... {message[-200:]}"
    return f"{type(error).__name__}: {message}"


def _least_risky_first(kernels: list[Kernel]) -> list[Kernel]:
    return sorted(kernels, key=lambda kernel: kernel.risk)


def _site_kernels() -> list[Kernel]:
    """Return the site's prefill kernels that take part in the probe.

    Usually that is only its forward_prefix. If the settings make the site's code the fallback, and forward_prefix can
    reach Triton or fused attention, then _forward_prefix_pytorch is the fallback, and forward_prefix competes under
    another name. If the site has neither function, SITE is returned so that it is reported as unavailable.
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
    """Return a module's name, and those of all the modules of kernels/ that it imports, directly or not."""
    modules = [module]
    for importer in modules:  # the list grows during the loop, so imports of imports are visited too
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
