"""The real patch engine, in this process and without Ansible."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from ansible_collections.bi100.fleet.plugins.module_utils._base.machine import Context, Interpreter, Machine
from ansible_collections.bi100.fleet.plugins.module_utils._base.store import Store
from ansible_collections.bi100.fleet.plugins.module_utils._patching.patcher import Patcher, Selection
from ansible_collections.bi100.fleet.plugins.plugin_utils._inputs import specs
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches import catalog


def patcher(site_dir: Path | str, state_dir: Path | str | None = None, cwd: Path | str = "/") -> Patcher:
    state = Path(state_dir or f"{site_dir}.state")
    context = Context({"PYTHONPATH": str(site_dir)}, str(cwd))
    return Patcher(Machine(), Store(state), Interpreter(sys.executable, context), str(state / "runtime"))


def selection(*names: str, family: str = "", **settings: Any) -> Selection:
    settings = {specs.PREFIX + name.replace(specs.PREFIX, "", 1): value for name, value in settings.items()}
    variables = {**specs.DEFAULTS, "bi100_patches": names or None, **settings}
    return Selection.load(catalog.select(variables, family, engine_wheel=variables["bi100_engine_wheel"]))


def apply(site_dir: Path | str, *names: str, state_dir: Path | str | None = None, **settings: Any) -> dict[str, str]:
    """Apply the named patches, by default every vLLM patch. The state goes beside `site_dir` unless it is given."""
    plan, _ = patcher(site_dir, state_dir).apply(selection(*names, **settings), settings.get("bi100_force", False))
    return {name: status.state for name, status in plan.statuses.items()}
