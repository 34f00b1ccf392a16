"""The runtime folder of a server in a container.

It holds the probe's verdicts on kernels, the marks of kernel launches that haven't succeeded yet, and the evidence,
which is each worker's record of the kernels that it ran. The host always keeps the original verdicts.
"""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any, Iterable

from ..._base import disk
from ..._base.disk import File
from ..._base.names import RUNTIME, STATE
from ..._probing.verdicts import Runtime, of_ended_processes
from .machines import Container

_SHARED = 0o1777  # writable by all, since the host doesn't know which user the container's server has


class Mounted(Runtime):
    """A runtime folder that is mounted from the host, into the containers that we create."""

    def _share(self, folder: Path, user: str) -> None:
        """Make a folder that every user in the container can write."""
        disk.make_folder(self.folder)
        # The private parent keeps the host's own users out. The container's mount bypasses the parent.
        self.folder.parent.chmod(0o700)
        disk.make_folder(folder)
        folder.chmod(_SHARED)


class Inside(Runtime):
    """The runtime folder in a container that is patched in place, which has no mount for it."""

    def __init__(self, folder: Path, machine: Container) -> None:
        super().__init__(folder)
        self.machine = machine
        self._forgotten: set[str] = set()

    def prepare(self, user: str) -> None:
        """Copy the host's verdicts into the container, delete stale files there, and make the writable folders."""
        wanted = {f"{RUNTIME}/verdicts/{path.name}": path.read_bytes() for path in self.folder.glob("verdicts/*.json")}
        present = self.machine.read(wanted, [f"{RUNTIME}/{name}/*" for name in ("verdicts", "marks", "evidence")])
        ended_evidence = of_ended_processes(map(Path, present))
        changes: dict[str, File | None] = {}
        for name, file in present.items():
            path = Path(name)
            stale = {  # by the folder that the file is in
                "verdicts": name not in wanted,
                "marks": path.stem in self._forgotten,
                "evidence": path in ended_evidence,
            }
            if file and stale[path.parent.name]:
                changes[name] = None
            elif name in wanted and (not file or file.data != wanted[name]):
                changes[name] = File(wanted[name], 0o644, uid=0, gid=0)
        self.machine.write(changes)
        shared = [f"{RUNTIME}/{name}" for name in ("marks", "evidence", "logs")]
        self.machine.make_folders({STATE: 0o755, RUNTIME: 0o755, **dict.fromkeys(shared, _SHARED)})

    publish = prepare

    def forget(self, fingerprints: Iterable[str]) -> None:
        """Drop these verdicts on the host. The next `prepare` deletes them and their marks in the container."""
        self._forgotten.update(fingerprints)
        super().forget(self._forgotten)

    def _records(self, names: Iterable[str]) -> list[dict[str, Any]]:
        """Read these evidence files from the container. Return none at all if one of them stays unreadable."""
        paths = [f"{RUNTIME}/evidence/{name}" for name in names]
        for _ in range(10):  # a worker may be in the middle of writing its file
            with contextlib.suppress(ValueError):
                return [dict(json.loads(file.data)) for file in self.machine.read(paths).values() if file]
        return []
