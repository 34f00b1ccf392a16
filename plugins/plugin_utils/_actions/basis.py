"""Fingerprints of a host's inputs, by which a later run tells whether a plan still holds."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

from ...module_utils._base import disk, redact
from ...module_utils._base.store import digest, fingerprint
from .._inputs.settings import HostSettings
from .._inputs.specs import DEFAULTS, OPTIONS

# These settings only control approval, locks and reporting. They don't affect what a node gets.
_NOT_INPUTS = ("plan", "confirm", "unlock", "notify_url", "report_dir", "keep_reports", "metrics_file", "discover_dir")


def salted_hash(value: object, host: str) -> str:
    """Return a salted hash of a value that is deliberately slow to compute.

    Reports are passed around, and a fast hash would let a reader guess a weak secret in the value.
    """
    return hashlib.pbkdf2_hmac("sha256", json.dumps(value, sort_keys=True).encode(), host.encode(), 20_000, 6).hex()


def inputs(settings: HostSettings, host: str) -> dict[str, str]:
    """Return a fingerprint of each setting that isn't at its default. A task file counts by its contents."""
    fingerprints = {}
    secrets = settings.secrets()
    for name in settings:
        if name.removeprefix("bi100_") in _NOT_INPUTS:
            continue
        value: Any = settings[name]
        # These two are covered by the hashes of the patches themselves.
        if value == DEFAULTS[name] or name in ("bi100_patch_dirs", "bi100_engine_wheel"):
            continue
        if OPTIONS[name]["type"] == "path" and Path(value).is_file():
            value = digest(disk.contents(value))
        holds_secret = redact.deep(value, secrets) != value
        fingerprints[name] = salted_hash(value, host) if holds_secret else fingerprint(value)
    return fingerprints
