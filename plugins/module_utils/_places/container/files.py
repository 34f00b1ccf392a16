"""Files in a container: a program that reads and writes them from inside, and archives that write them from outside."""

from __future__ import annotations

import base64
import inspect
import io
import tarfile
from dataclasses import dataclass
from typing import Any, Mapping, Sequence

from ..._base import disk
from ..._base.disk import File

# `cp` can't delete. Until the container runs again, a removed file has this content, and imports as a missing one.
TOMBSTONE = b"raise ModuleNotFoundError('bi100.fleet removed this file', name=__name__)\n"

_MAIN = r"""
import base64, glob, json, sys

def look(path):
    file, real = read([path])[path], Path(path).resolve()
    return {
        "file": file and [base64.b64encode(file.data).decode(), file.mode, file.uid, file.gid],
        "real": str(real),
        "mtime": int(real.stat().st_mtime) if file else 0,
        "missing": [str(folder) for folder in real.parents if not folder.exists()],
    }

def serve(paths=(), patterns=(), changes=None, staged=(), leftovers=(), tombstone="", log="", position=0):
    if log:
        size = os.path.getsize(log) if os.path.exists(log) else 0
        with open(log if size else os.devnull, "rb") as stream:
            stream.seek(max(0, size + position) if position < 0 else position)
            return {"size": size, "text": stream.read(4 << 20).decode(errors="replace")}
    tidy(staged)
    write({path: None for path, file in read(leftovers).items() if file and file.data == tombstone.encode()})
    write({path: file and File(base64.b64decode(file[0]), *file[1:]) for path, file in (changes or {}).items()})
    return {path: look(path) for path in [*paths, *(path for pattern in patterns for path in glob.glob(pattern))]}

try:
    answer = {"result": serve(**json.load(sys.stdin))}
except OSError as error:
    answer = {"error": [error.errno, error.strerror, error.filename]}
print("\nBI100", json.dumps(answer))
"""


def program() -> str:
    """For `python -c`, so that nothing is installed. It writes as atomically as on a host, by the same code."""
    return inspect.getsource(disk) + _MAIN


@dataclass(frozen=True)
class Sight:
    """What the program saw at a path."""

    file: File | None
    real: str
    mtime: int = 0
    missing: Sequence[str] = ()  # the folders above it that don't exist

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Sight:
        file = data["file"] and File(base64.b64decode(data["file"][0]), *data["file"][1:])
        return cls(**{**data, "file": file if file and file.data != TOMBSTONE else None})


def encoded(file: File | None) -> list[Any] | None:
    return [base64.b64encode(file.data).decode(), file.mode, file.uid, file.gid] if file else None


def archive(
    files: Sequence[tuple[Sight, File]], now: int, root: str = "/", folders: Mapping[str, int] | None = None
) -> bytes:
    """A tar to unpack in `root`, which is the same for the same input. `folders` adds empty ones, with their modes."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as tar:

        def add(path: str, file: File, mtime: int, kind: bytes) -> None:
            entry = tarfile.TarInfo(path[len(root) :].lstrip("/"))
            entry.type, entry.size, entry.mtime = kind, len(file.data), mtime
            entry.mode, entry.uid, entry.gid = file.mode, file.uid, file.gid
            tar.addfile(entry, io.BytesIO(file.data))

        new = {path: File(b"", 0o755, file.uid, file.gid) for sight, file in files for path in sight.missing}
        new.update({path: File(b"", mode, 0, 0) for path, mode in (folders or {}).items()})
        for path, folder in sorted(new.items()):
            add(path, folder, now, tarfile.DIRTYPE)
        for sight, file in sorted(files, key=lambda pair: pair[0].real):
            # Bytecode is matched to its source by whole seconds and size, and the newest package metadata counts.
            mtime = 1 if file.data == TOMBSTONE else max(now, sight.mtime + 1)
            add(sight.real, file, mtime, tarfile.REGTYPE)
    return stream.getvalue()
