"""Decide when `VariableBlockSparseAttentionWrapper.plan` uses the fast index expansion, and on which kernel."""

import contextlib
import contextvars
import importlib
import importlib.util
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import torch

from . import bi100_verdicts, sparse_indices
from .sparse_settings import ALWAYS_ON

__all__ = ["apply_flashinfer_patch", "flashinfer_patch_enabled"]

_PACKAGE = Path(__file__).parent
_SOURCES = ("sparse.py", "sparse_patch.py", "sparse_indices.py", "sparse_kernel.py")

_logger = logging.getLogger(__name__)
_enabled = contextvars.ContextVar("flashinfer_patch_enabled", default=False)
# By device: why PyTorch writes the indices there, or None where Triton does.
_fallback_reasons: dict[torch.device, str | None] = {}


@contextlib.contextmanager
def flashinfer_patch_enabled() -> Iterator[None]:
    """Turn the patch on for this thread or task."""
    token = _enabled.set(True)
    try:
        yield
    finally:
        _enabled.reset(token)


def apply_flashinfer_patch(logger: logging.Logger | None = None) -> bool:
    """Say whether the patch is in place and allowed to run. It changes nothing: the files are already patched."""
    if _flag("SVG_DISABLE_FLASHINFER_PATCH"):
        usable, state = False, "off by SVG_DISABLE_FLASHINFER_PATCH"
    elif not hasattr(importlib.import_module("flashinfer.sparse"), "sparse_patch"):
        usable, state = False, "missing from flashinfer/sparse.py"
    else:
        usable, state = True, "in place"
    (logger or _logger).info("FlashInfer's index patch is %s", state)
    return usable


def is_on() -> bool:
    if _flag("SVG_DISABLE_FLASHINFER_PATCH"):
        _explain("stock code: SVG_DISABLE_FLASHINFER_PATCH is set")
        return False
    if not (ALWAYS_ON or _enabled.get()):
        _explain("stock code: outside flashinfer_patch_enabled()")
        return False
    return True


def expand(mask: torch.Tensor, sizes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return sparse_indices.expand_with(write, mask, sizes)


def write(indices: torch.Tensor, starts: torch.Tensor, bases: torch.Tensor, shape: torch.Size) -> None:
    """Write with Triton where it may run. An exception moves that device to PyTorch for good."""
    device = indices.device
    if device not in _fallback_reasons:
        _fallback_reasons[device] = triton_obstacle(device) or _objection(device)
    if _fallback_reasons[device] is None:
        try:
            sparse_indices.write_with_triton(indices, starts, bases, shape)
        except Exception as error:
            _fallback_reasons[device] = f"Triton failed with {type(error).__name__}: {error}"
            _logger.warning("[sparse_patch] %s; using PyTorch on %s from now on", _fallback_reasons[device], device)
        else:
            _explain(f"triton: nothing bars it on {device}")
            return
    _explain(f"fallback: {_fallback_reasons[device]}")
    sparse_indices.write_with_torch(indices, starts, bases, shape)


def triton_obstacle(device: torch.device) -> str | None:
    """Why Triton can't run on this device at all."""
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    if device.type != "cuda" and not _flag("TRITON_INTERPRET"):
        return f"Triton doesn't run on the device {device.type}"
    return None


def fingerprint(family: str, device: torch.device) -> str:
    return bi100_verdicts.fingerprint(family, device, [_PACKAGE / name for name in _SOURCES])


def _objection(device: torch.device) -> str | None:
    """Why the node's verdicts keep Triton off this device."""
    verdict = _stored_verdict("triton", device)
    if verdict:
        return None if verdict == "ok" else f"the Triton kernel's verdict on this node is {verdict}"
    # Every check leaves a verdict for PyTorch, and none for a kernel that it held back.
    if _stored_verdict("torch", device):
        return "the node's check did not try the Triton kernel"
    if bi100_verdicts.may_wedge(bi100_verdicts.card(device)):
        return "the Triton kernel is unproven on this BI-V100"
    return None


def _stored_verdict(family: str, device: torch.device) -> str | None:
    try:
        runtime = json.loads((_PACKAGE / "sparse_stamp.json").read_bytes())["runtime_dir"]
        return json.loads(Path(runtime, "verdicts", f"{fingerprint(family, device)}.json").read_bytes())["verdict"]
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        return f"unreadable ({error})"


def _flag(name: str) -> bool:
    return os.environ.get(name, "").strip().lower() in ("1", "true", "yes", "on")


def _explain(message: str) -> None:
    if _flag("SVG_FLASHINFER_PATCH_DEBUG"):
        _logger.warning("[sparse_patch] %s", message)  # the lowest level that shows with logging unconfigured
