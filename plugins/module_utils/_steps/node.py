"""One inventory host's settings, as the objects that work on it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping
from urllib.parse import quote

from .._base.errors import Refusal
from .._base.machine import Machine
from .._base.store import Store
from .._patching.patcher import Patcher, Selection
from .._serving import launch
from .._serving.launch import WHOLE, Launch
from .releases import Release, Releases

if TYPE_CHECKING:
    from .._places.container.place import Contained


@dataclass
class Node:
    """`settings` are the `bi100_` variables without that prefix, and what the action plugin adds to them.

    `target` is `inventory`, or a release to return to: `last_good`, or `rollback` for `bi100_rollback_to`.
    """

    settings: Mapping[str, Any]
    target: str = "inventory"
    pinned: Launch | None = None  # takes the place of what the settings declare

    @cached_property
    def contained(self) -> Contained | None:
        if self.settings["container"]:
            from .._places.container.place import Contained

            return Contained(self)
        if self.settings["container_image"] or self.settings["service_manager"] == WHOLE:
            raise Refusal("Set bi100_container to the name of the server's container.")
        return None

    @cached_property
    def machine(self) -> Machine:
        return self.contained.machine if self.contained else Machine()

    @cached_property
    def store(self) -> Store:
        folder = Path(self.settings["state_dir"]).expanduser()
        if not folder.is_absolute():
            raise Refusal(f"bi100_state_dir must be an absolute path, not {folder}.")
        return Store(folder / "containers" / self.contained.name if self.contained else folder)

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
        return self.launch_with({})

    def launch_with(self, patch_env: Mapping[str, str]) -> Launch:
        if self.contained:
            return self.pinned or self.contained.declared(patch_env)
        return launch.declared(self.settings, patch_env)

    @cached_property
    def kept(self) -> Launch | None:
        """The launch of the release to return to, if anything served then."""
        if self.pinned or not self.release.get("launch"):
            return self.pinned
        kept = Launch(**self.release["launch"])
        return self.contained.restored(kept) if self.contained else kept

    @cached_property
    def patcher(self) -> Patcher:
        if self.contained:
            return self.contained.patcher()
        interpreter = self.declared.interpreter(self.settings["python"])
        return Patcher(self.machine, self.store, interpreter, str(self.store.folder / "runtime"))

    def selection(self) -> Selection:
        if self.release:
            return self.patcher.restoring(self.release["sets"])
        return Selection.load(self.settings["selection"])

    def as_it_runs(self) -> Node:
        """This node, but on the image of its present container, where the inventory may name another."""
        running = self.contained and self.contained.running()
        return replace(self, pinned=running) if running else self

    def notes(self) -> list[str]:
        return self.contained.notes() if self.contained else []
