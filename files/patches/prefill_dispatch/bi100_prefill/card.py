"""The device that kernels run on."""

from __future__ import annotations

import shutil
import subprocess
from dataclasses import dataclass
from functools import cache

import torch


@dataclass(frozen=True)
class Card:
    name: str
    driver: str

    @property
    def wedges(self) -> bool:
        """Whether a kernel that hangs can leave this card unusable until the machine is rebooted."""
        return "BI-V100" in self.name.upper()


@cache
def identify(device: torch.device) -> Card:
    """Return the device's name, and its driver's version."""
    if device.type != "cuda":
        return Card(device.type, "")
    return Card(torch.cuda.get_device_name(device), _driver_version())


@cache
def processors(device: torch.device) -> int:
    """Return how many multiprocessors the card has. A CPU counts as 16."""
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 16


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _driver_version() -> str:
    """Ask the vendor's tool for the version, which torch doesn't know."""
    tool = shutil.which("ixsmi") or shutil.which("nvidia-smi")
    if tool is None:
        return "unknown"
    command = [tool, "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return "unknown"
    return listing.partition("\n")[0]
