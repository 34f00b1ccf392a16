"""Files in a container: a program that reads and writes them from inside, and archives that write them from outside."""

from __future__ import annotations

import base64
import contextlib
import functools
import inspect
import tarfile
import tempfile
from dataclasses import dataclass
from typing import IO, Any, Callable, Iterable, Iterator, Mapping, Sequence

from ..._base import disk
from ..._base.disk import Blob, Data, File

# `cp` can't delete a file in a stopped container. So until the container runs again, a removed file has this content
# instead, and importing it fails as if it were missing.
TOMBSTONE = b"raise ModuleNotFoundError('bi100.fleet removed this file', name=__name__)\n"

_MAIN = r"""
import base64, glob, json, sys

def encode_file(file):
    if isinstance(file.content, bytes):
        content = base64.b64encode(file.content).decode()
    else:
        content = [file.content.key, len(file.content)]
    return [content, file.mode, file.uid, file.gid]

def describe_path(path, file):
    real = Path(path).resolve()
    return {
        "file": file and encode_file(file),
        "real": str(real),
        "mtime": int(real.stat().st_mtime) if file else 0,
        "missing": [str(folder) for folder in real.parents if not folder.exists()],
    }

def decode_content(content):
    if isinstance(content, str):
        return base64.b64decode(content)
    key, size = content
    return Blob(key, size, lambda: (sys.stdin.buffer.read(min(_CHUNK, size - at)) for at in range(0, size, _CHUNK)))

def read_log_from(log, position):
    size = os.path.getsize(log) if os.path.exists(log) else 0
    with open(log if size else os.devnull, "rb") as stream:
        stream.seek(max(0, size + position) if position < 0 else position)
        return {"size": size, "text": stream.read(4 << 20).decode(errors="replace")}

def serve(paths=(), patterns=(), changes=None, staged=(), leftovers=(), tombstone="", log="", position=0):
    if log:
        return read_log_from(log, position)
    tidy(staged)
    write({path: None for path, file in read(leftovers).items() if file and file.content == tombstone.encode()})
    write({path: file and File(decode_content(file[0]), *file[1:]) for path, file in (changes or {}).items()})
    files = read([*paths, *(path for pattern in patterns for path in glob.glob(pattern))])
    return {path: describe_path(path, file) for path, file in files.items()}

try:
    answer = {"result": serve(**json.loads(sys.stdin.buffer.readline()))}
except OSError as error:
    answer = {"error": [error.errno, error.strerror, error.filename]}
print("\nBI100", json.dumps(answer))
"""

# Prints a part of a file, given its path, offset and size.
PIECE = "import os, sys; sys.stdout.buffer.write(os.pread(os.open(sys.argv[1], 0), int(sys.argv[3]), int(sys.argv[2])))"


def program() -> str:
    """Return the source of the program that reads and writes files inside a container.

    The source is given to `python -c`, so nothing is installed. It includes the module `disk`, so its writes are as
    atomic as those on a host.
    """
    return inspect.getsource(disk) + _MAIN


@dataclass(frozen=True)
class FileStat:
    """What the program saw at a path."""

    file: File | None
    real: str  # the path, with its links resolved
    mtime: int = 0
    missing: Sequence[str] = ()  # the folders above it that don't exist

    @classmethod
    def load(cls, data: Mapping[str, Any], fetch: Callable[[str, int], Iterable[bytes]]) -> FileStat:
        """Read the program's answer for one path. A file that holds `TOMBSTONE` counts as missing.

        The answer leaves out the contents of a large file. `fetch(path, size)` gets those when they are needed.
        """
        file = None
        if data["file"]:
            content, mode, uid, gid = data["file"]
            if isinstance(content, list):
                key, size = content
                content = Blob(key, size, functools.partial(fetch, data["real"], size))
            else:
                content = base64.b64decode(content)
            if content != TOMBSTONE:
                file = File(content, mode, uid, gid)
        return cls(file, data["real"], data["mtime"], data["missing"])


def encoded(file: File | None) -> list[Any] | None:
    """Return a file in the form that the program's request needs. A blob's contents are sent after the request."""
    if file is None:
        return None
    data = file.content
    content = [data.key, len(data)] if isinstance(data, Blob) else base64.b64encode(data).decode()
    return [content, file.mode, file.uid, file.gid]


@contextlib.contextmanager
def spooled(parts: Iterable[Data]) -> Iterator[IO[bytes]]:
    """Yield a temporary file that holds these parts, for a program's input."""
    with tempfile.TemporaryFile() as spool:
        spool.writelines(chunk for part in parts for chunk in disk.chunks(part))
        yield spool


def archive(
    files: Sequence[tuple[FileStat, File]], now: int, root: str = "/", folders: Mapping[str, int] | None = None
) -> list[Data]:
    """Return, in parts, a tar to unpack in `root`. The same input gives the same bytes.

    `folders` adds empty folders, with their modes.
    """
    parts: list[Data] = []

    def add(path: str, file: File, mtime: int, kind: bytes) -> None:
        """Append one file or folder to the tar's parts."""
        entry = tarfile.TarInfo(path[len(root) :].lstrip("/"))
        entry.type = kind
        entry.size = len(file.content)
        entry.mtime = mtime
        entry.mode = file.mode
        entry.uid = file.uid
        entry.gid = file.gid
        padding = bytes(-entry.size % tarfile.BLOCKSIZE)
        parts.extend([entry.tobuf(tarfile.PAX_FORMAT), file.content, padding])

    new_folders = {path: File(b"", 0o755, file.uid, file.gid) for stat, file in files for path in stat.missing}
    new_folders.update({path: File(b"", mode, uid=0, gid=0) for path, mode in (folders or {}).items()})
    for path, folder in sorted(new_folders.items()):
        add(path, folder, now, tarfile.DIRTYPE)
    for stat, file in sorted(files, key=lambda pair: pair[0].real):
        # Python reuses bytecode if its source has the same size and the same mtime in whole seconds, so a file must get
        # a later mtime than the one that it replaces. A tombstone gets a very old mtime instead: of several metadata
        # files of one package, `installs` reads the newest, and that must not be a removed one.
        mtime = 1 if file.content == TOMBSTONE else max(now, stat.mtime + 1)
        add(stat.real, file, mtime, tarfile.REGTYPE)
    return [*parts, bytes(2 * tarfile.BLOCKSIZE)]
