"""Patching where the files are a container's or an image's, and the state is on the host."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Sequence

from ..._base.disk import Data, whole
from ..._base.errors import Refusal
from ..._base.formats import migrated
from ..._base.machine import Interpreter
from ..._base.names import RUNTIME, STATE
from ..._base.store import Store, digest
from ..._patching.patcher import KEEP, Patcher, Plan, Selection
from .machines import Container, Image


class CarriedStore(Store):
    """A store on the host that falls back on the manifest and the original files that a baked image contains."""

    def __init__(self, folder: Path, machine: Image) -> None:
        super().__init__(folder)
        self.machine = machine

    @cached_property
    def _carried(self) -> dict[str, Data]:
        """The manifest and the objects that the image carries, by their file names."""
        files = self.machine.read([f"{STATE}/manifest.json"], [f"{STATE}/objects/*"])
        return {path.rpartition("/")[2]: file.content for path, file in files.items() if file}

    def load(self, name: str) -> dict[str, Any]:
        """Return a stored document.

        If the container or image holds a baked manifest, that is returned in place of the host's, unless the host's was
        saved for this very container or image.
        """
        own = super().load(name)
        if name != "manifest" or own.get("machine") == self.machine.id or "manifest.json" not in self._carried:
            return own
        try:
            return migrated(name, json.loads(whole(self._carried["manifest.json"])), self.machine.title)
        except (ValueError, TypeError, KeyError, Refusal):
            raise Refusal(
                f"{self.machine.title} has a {STATE}/manifest.json that this release can't read. Bake again."
            ) from None

    def save(self, name: str, document: dict[str, Any], mode: int = 0o600) -> None:
        """Store a document. A manifest also gets the id of its container or image, which `load` compares."""
        if name == "manifest":
            document = {**document, "machine": self.machine.id}
        super().save(name, document, mode)

    def find(self, key: str) -> Data | None:
        own = super().find(key)
        if own is None and digest(self._carried.get(key)) == key:
            return self._carried[key]
        return own


class InPlace(Patcher):
    """Patches the site's own container."""

    machine: Container

    def __init__(self, machine: Container, folder: Path, interpreter: Interpreter) -> None:
        super().__init__(machine, CarriedStore(folder, machine), interpreter, RUNTIME)

    def _check_writable(self, paths: Sequence[str]) -> None:
        self.machine.check_writable(stat.real for stat in self.machine.stats(paths).values())

    def apply(self, selection: Selection, force: bool = False) -> tuple[Plan, bool]:
        """Patch the container's files, after removing what earlier writes to the stopped container left behind."""
        is_read_only = self.machine.record["HostConfig"]["ReadonlyRootfs"]
        if is_read_only or not self.store.folder.exists():
            # A trial plan comes first, so that a refusal leaves nothing behind, not even the state folder.
            self.plan(selection, force)
        self.machine.sweep()
        return super().apply(selection, force)


class Baked(Patcher):
    """A patcher that changes nothing. It reports an image's baked patches, whatever the inventory selects."""

    machine: Image

    def __init__(self, machine: Image, folder: Path, interpreter: Interpreter) -> None:
        super().__init__(machine, CarriedStore(folder / "image", machine), interpreter, RUNTIME)

    def plan(self, selection: Selection, force: bool = False) -> Plan:
        """Return the plan for the baked patches. Refuse an image whose patched files have changed since the bake."""
        plan = super().plan(KEEP, force=True)
        if plan.changed_paths():
            paths = ", ".join(plan.changed_paths()[:10])
            raise Refusal(f"{self.machine.title} was changed after it was baked, in {paths}. Bake it again.")
        return replace(plan, unmended=self._remaining_faults(plan, selection.faults))

    def apply(self, selection: Selection, force: bool = False) -> tuple[Plan, bool]:
        return self.plan(selection), False
