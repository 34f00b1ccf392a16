"""The action of a module that needs the host's patches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ansible.utils.display import Display

from ...module_utils._base.vocabulary import Goal
from .._inputs import ansible_internals
from .._patches import catalog
from .._patches.sources import Sources, send
from .action import NodeAction, Result


class SelectingAction(NodeAction):
    """An action that sends the host's selected patches to its module."""

    def selection(self) -> dict[str, Any]:
        """Return the patches that the host's settings select, with the controller's files that they may need."""
        family = self.args.get("family") or ""
        wheel = self.settings["bi100_engine_wheel"]
        sources = Sources(self.ledger.folder / "hashes")
        selection = catalog.select(self.settings, family, Display().warning, sources, wheel)
        return {**selection, "uploads": sources.uploads}

    def perform(self) -> Result:
        return self.with_patches(self.call) if self.goal() is Goal.INVENTORY else self.call()

    def with_patches(self, call: Callable[..., Result]) -> Result:
        """Make the call with the selected patches. If the node asks for large files, upload them and call again."""
        selection = self.selection()
        sent: dict[str, object] = {}
        while True:
            result = call(selection={**selection, "uploads": sent})
            wanted = {key: selection["uploads"][key] for key in result.get("upload", ()) if key not in sent}
            if not wanted:
                return result
            sent.update(send(wanted, self.send))

    def send(self, path: str, name: str) -> str:
        """Copy a file to the task's temporary folder on the node, and return its path there."""
        return ansible_internals.upload(self, path, name)
