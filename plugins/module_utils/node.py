"""One inventory host's settings, as the objects that work on it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Mapping
from urllib.parse import quote

from . import launch
from .errors import Refusal
from .launch import Launch
from .machine import Machine
from .patcher import Patcher, Selection
from .releases import Release, Releases
from .store import Store


@dataclass
class Node:
    """`settings` are the `bi100_` variables without that prefix, and what the action plugin adds to them.

    `target` is `inventory`, or a release to return to: `last_good`, or `rollback` for `bi100_rollback_to`.
    """

    settings: Mapping[str, Any]
    target: str = "inventory"

    @cached_property
    def machine(self) -> Machine:
        return Machine()

    @cached_property
    def store(self) -> Store:
        folder = Path(self.settings["state_dir"]).expanduser()
        if not folder.is_absolute():
            raise Refusal(f"bi100_state_dir must be an absolute path, not {folder}.")
        return Store(folder)

    @cached_property
    def server_store(self) -> Store:
        """Servers that share an install share its manifest, and each has this folder to itself."""
        return Store(self.store.folder / "servers" / quote(self.settings["name"], safe=""))

    @cached_property
    def releases(self) -> Releases:
        return Releases(self.server_store)

    @cached_property
    def release(self) -> Release:
        """Empty when the target is the inventory."""
        return {} if self.target == "inventory" else self.releases.target(self.target, self.settings["rollback_to"])

    @cached_property
    def declared(self) -> Launch:
        return launch.declared(self.settings)

    @cached_property
    def patcher(self) -> Patcher:
        interpreter = self.declared.interpreter(self.settings["python"])
        return Patcher(self.machine, self.store, interpreter, str(self.store.folder / "runtime"))

    def selection(self) -> Selection:
        if self.release:
            return self.patcher.restoring(self.release["sets"])
        return Selection.load(self.settings["selection"])
