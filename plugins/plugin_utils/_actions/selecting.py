"""The action of a module that needs the host's patches."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible.utils.display import Display

from ...module_utils._base import disk
from ...module_utils._patching.supply import SMALL, Upload
from .._patches import catalog, engine_wheel
from .._patches.sources import Sources
from .action import NodeAction, Result


class SelectingAction(NodeAction):
    def selection(self) -> dict[str, Any]:
        family, wheel = self.args.get("family") or "", self.settings["bi100_engine_wheel"]
        sources = Sources(self.ledger.folder / "hashes")
        selection = catalog.select(self.settings, family, Display().warning, sources)
        if wheel and not family and self.settings["bi100_patch_state"] == "present":
            selection["patches"].append(engine_wheel.as_patch(Path(wheel), sources))
        return {**selection, "uploads": sources.uploads}

    def perform(self) -> Result:
        if self.target() != "inventory":
            return self.call()
        selection = self.selection()
        sent: dict[str, Upload] = {}
        while True:  # a file travels only to a node that asks for it
            result = self.call(selection={**selection, "uploads": sent})
            wanted = {key: selection["uploads"][key] for key in result.get("upload", ()) if key not in sent}
            if not wanted:
                return result
            sent |= self._send_all(wanted)

    def _send_all(self, wanted: Mapping[str, Upload]) -> dict[str, Upload]:
        """The small ones as one file, since each transfer starts a program."""
        sent = {
            key: each._replace(path=self._send(each.path, key)) for key, each in wanted.items() if each.size > SMALL
        }
        offsets = {}
        with tempfile.NamedTemporaryFile(dir=self.ledger.folder) as bundle:
            for key in wanted.keys() - sent.keys():
                offsets[key] = bundle.tell()
                bundle.writelines(disk.chunks(wanted[key].blob(key)))
            bundle.flush()
            remote = self._send(bundle.name, Path(bundle.name).name) if offsets else ""
        return sent | {key: Upload(remote, offset, wanted[key].size) for key, offset in offsets.items()}

    def _send(self, path: str, name: str) -> str:
        folder = self._connection._shell.tmpdir or self._make_tmp_path()
        remote = str(self._connection._shell.join_path(folder, name))
        self._transfer_file(path, remote)
        self._fixup_perms2((folder, remote), execute=False)
        return remote
