"""Every setting is declared once, in the argument specs of the role that owns it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[3]
PREFIX = "bi100_"


def _entry_point(path: Path) -> dict[str, Any]:
    """Return the spec of a role's main entry point."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    document = yaml.load(path.read_bytes(), loader)
    return dict(document["argument_specs"]["main"])


# Read on import, which Ansible does once, before it forks a worker for each task and host.
ROLES = {path.parents[1].name: _entry_point(path) for path in sorted(ROOT.glob("roles/*/meta/argument_specs.yml"))}
OPTIONS: dict[str, dict[str, Any]] = {
    name: option for role in ROLES.values() for name, option in (role.get("options") or {}).items()
}
DEFAULTS = {name: option.get("default") for name, option in OPTIONS.items()}
