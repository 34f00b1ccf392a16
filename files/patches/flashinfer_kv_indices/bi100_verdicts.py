"""A check's side of the engine protocol of bi100.fleet: fingerprints, and judging one kernel at a time."""

import hashlib
import importlib.metadata
import json
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch


class WrongResult(Exception):
    """A kernel ran, and its result differs from the reference."""


class Verdict(NamedTuple):
    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name} ({self.reason})"


def card(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def may_wedge(card_name: str) -> bool:
    return "BI-V100" in card_name


def fingerprint(family: str, device: torch.device, sources: Iterable[Path]) -> str:
    try:
        triton = importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        triton = None
    platform = (family, card(device), torch.__version__, torch.version.cuda, triton, os.environ.get("TRITON_INTERPRET"))
    return hashlib.sha256(repr(platform).encode() + b"".join(path.read_bytes() for path in sources)).hexdigest()


def emit(event: str, **fields: Any) -> None:
    # The newline first ends whatever a library has left on the line.
    print("\nBI100", json.dumps({"event": event, **fields}), flush=True)


class Judge:
    """Answers the request on standard input."""

    def __init__(self) -> None:
        self.request = json.load(sys.stdin)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.card = card(self.device)

    def judge(
        self, kernel: str, family: str, fingerprint: str, attempt: Callable[[], str], skip: Verdict | None = None
    ) -> Verdict:
        """Report a kernel's verdict. `attempt` says what it proved, or raises; it runs only if nothing forbids it."""
        subject = {"fingerprint": fingerprint, "kernel": kernel, "family": family, "card": self.card}
        verdict = self._known(fingerprint) or skip or self._held_back(family)
        if verdict is None:
            emit("begin", **subject)
            try:
                verdict = Verdict("ok", attempt())
            except WrongResult as error:
                verdict = Verdict("wrong", str(error))
            except Exception as error:
                verdict = Verdict("error", f"{type(error).__name__}: {error}")
        emit("verdict", **subject, verdict=verdict.name, reason=verdict.reason)
        return verdict

    def _known(self, fingerprint: str) -> Verdict | None:
        known = self.request.get("known", {}).get(fingerprint)
        return Verdict(known["verdict"], known.get("reason", "")) if known else None

    def _held_back(self, family: str) -> Verdict | None:
        if any((hung["card"], hung["family"]) == (self.card, family) for hung in self.request.get("hung", [])):
            return Verdict("not_tried", f"a {family} kernel has hung the card {self.card}")
        if family == "triton" and may_wedge(self.card) and not self.request.get("risky"):
            return Verdict("not_tried", "Triton may wedge a BI-V100; set bi100_probe_risky_kernels to try it")
        return None
