"""The action of a module that needs the host's patches."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.utils.display import Display

from .._patches import catalog, engine_wheel
from .action import NodeAction, Result


class SelectingAction(NodeAction):
    def selection(self) -> dict[str, Any]:
        family, wheel = self.args.get("family") or "", self.settings["bi100_engine_wheel"]
        selection: dict[str, Any] = catalog.select(self.settings, family, Display().warning)
        if wheel and not family and self.settings["bi100_patch_state"] == "present":
            selection["patches"].append(engine_wheel.as_patch(Path(wheel)))
        return selection

    def perform(self) -> Result:
        if self.target() != "inventory":
            return self.call()
        selection, wheel = self.selection(), self.settings["bi100_engine_wheel"]
        result = self.call(selection=selection)
        if "upload" in result:  # a wheel travels only to a node that lacks it
            folder = self._connection._shell.tmpdir or self._make_tmp_path()
            remote = self._connection._shell.join_path(folder, "engine.whl")
            self._transfer_file(wheel, remote)
            self._fixup_perms2((folder, remote), execute=False)
            result = self.call(selection={**selection, "uploads": {result["upload"]: remote}})
        return result
