"""Read and replace files on this machine, so that a crash never leaves a half-written file.

This file's source is also run inside containers, so it imports nothing else from the collection.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
import os
import shutil
import stat
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Iterable, Iterator, Mapping, Union

UNFINISHED = ".bi100-new"  # ends the name of a file that is still being written
_CHUNK = 1 << 20
_SMALL_FILE_BYTES = 64 << 10  # a file up to this size is always read into memory
_READ_MEMORY_BYTES = 8 << 20  # once `read` has loaded this much, it returns all but small files as blobs


class Blob:
    """File contents that are identified by their SHA-256 (`key`), and are not held in memory.

    Calling `source` reads them in chunks. A blob compares equal to `bytes` with the same hash.
    """

    def __init__(self, key: str, size: int, source: Callable[[], Iterable[bytes]] = tuple) -> None:
        self.key = key
        self.size = size
        self.source = source

    def __len__(self) -> int:
        return self.size

    def __eq__(self, other: object) -> bool:
        if isinstance(other, bytes):
            return len(other) == self.size and hashlib.sha256(other).hexdigest() == self.key
        return isinstance(other, Blob) and other.key == self.key


Data = Union[bytes, Blob]


@dataclass(frozen=True)
class File:
    """A file's contents, mode and owner."""

    content: Data = field(repr=False)
    mode: int
    uid: int
    gid: int

    @property
    def data(self) -> bytes:
        return whole(self.content)


def chunks(data: Data) -> Iterator[bytes]:
    """Yield the contents in chunks. If a blob's bytes don't match its hash, raise OSError after the last chunk."""
    if isinstance(data, bytes):
        yield data
        return
    hasher = hashlib.sha256()
    for chunk in data.source():
        hasher.update(chunk)
        yield chunk
    if hasher.hexdigest() != data.key:
        raise OSError(errno.EIO, f"The contents with the hash {data.key} changed on their way")


def whole(data: Data | None) -> bytes:
    """Return the contents as bytes. None, which stands for a missing file, gives `b""`."""
    return b"".join(chunks(data or b""))


def stream(path: str | Path, offset: int, size: int) -> Iterator[bytes]:
    """Yield a part of a file, piece by piece."""
    with open(path, "rb") as source:
        source.seek(offset)
        for done in range(0, size, _CHUNK):
            yield source.read(min(_CHUNK, size - done))


def blob(path: str | Path) -> Blob:
    """Hash a file, and return a blob that reads it again when it is needed."""
    size = os.path.getsize(path)
    hasher = hashlib.sha256()
    for chunk in stream(path, offset=0, size=size):
        hasher.update(chunk)
    return Blob(hasher.hexdigest(), size, functools.partial(stream, path, 0, size))


def contents(path: str | Path, room: int = 0) -> Data:
    """Return a file's contents: as bytes if the file is small or at most `room` bytes long, and else as a blob."""
    if os.path.getsize(path) <= max(room, _SMALL_FILE_BYTES):
        return Path(path).read_bytes()
    return blob(path)


def sync_folder(folder: Path) -> None:
    """Flush a folder to disk, so that the renames and removals in it survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _staging_path(path: Path) -> Path:
    """Return the temporary path that `write` uses for a file. It is fixed, so that `tidy` finds it after a crash."""
    return path.with_name(f".{path.name}{UNFINISHED}")


def _stage(path: Path, data: Data, mode: int) -> Path:
    """Write the new contents of `path` to a temporary file beside it, and return that file's path."""
    staged = _staging_path(path)
    staged.unlink(missing_ok=True)
    descriptor = os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    _fill(descriptor, staged, data, mode, path)
    return staged


def _fill(descriptor: int, staged: Path, data: Data, mode: int, path: Path) -> None:
    """Write, flush and close the open temporary file `staged`.

    On failure, remove it. An OSError then names `path`, the file that the caller meant to write.
    """
    try:
        with open(descriptor, "wb") as target:
            target.writelines(chunks(data))
            target.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
    except OSError as error:
        staged.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None
    except Exception:
        staged.unlink()
        raise


def make_folder(folder: Path, owner: tuple[int, int] | None = None) -> None:
    """Create a folder and its missing parents.

    They get mode 755 whatever the umask, because the service may run as another user.
    """
    if not folder.is_dir():
        make_folder(folder.parent, owner)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        if owner:
            _set_owner(folder, *owner, strict=False)
        sync_folder(folder.parent)


def _set_owner(path: Path, uid: int, gid: int, strict: bool) -> None:
    """Change a path's owner and group. A lack of permission is ignored unless `strict` is set."""
    try:
        os.chown(path, uid, gid)
    except PermissionError:
        if strict:
            raise


def save(path: Path, data: Data, mode: int = 0o600) -> None:
    """Replace one file atomically. Each call has a temporary file of its own, so any number may run at once."""
    make_folder(path.parent)
    descriptor, staged = tempfile.mkstemp(UNFINISHED, f".{path.name}.", path.parent)
    _fill(descriptor, Path(staged), data, mode, path)
    os.replace(staged, path)
    sync_folder(path.parent)


def read(paths: Iterable[str]) -> dict[str, File | None]:
    """Return each file, or None where there is none."""
    files: dict[str, File | None] = {}
    room = _READ_MEMORY_BYTES
    for path in paths:
        try:
            info = os.stat(path)
            data = contents(path, room)
            if isinstance(data, bytes):
                room -= len(data)
            files[path] = File(data, stat.S_IMODE(info.st_mode), info.st_uid, info.st_gid)
        except FileNotFoundError:
            files[path] = None
    return files


def _may_write(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=True)


def _may_replace(path: Path) -> bool:
    """Return whether we may put a new file with the same owner in place of the one at a path, if there is one."""
    if not path.exists():
        return True
    if os.geteuid() == 0:
        return _may_write(path)  # root may write any file but an immutable one
    return path.stat().st_uid == os.geteuid()  # only root could give the new file another user as its owner


def check_writable(paths: Iterable[str]) -> None:
    """Raise the OSError that `write` would hit on these paths from permissions or a read-only file system."""
    for name in paths:
        path = Path(name).resolve()
        folder = next(parent for parent in path.parents if parent.exists())
        if os.statvfs(path if path.exists() else folder).f_flag & os.ST_RDONLY:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))
        if not _may_replace(path) or not _may_write(folder):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(path))


def write(changes: Mapping[str, File | None]) -> None:
    """Replace files, or remove those that map to None. The caller must hold a lock on them.

    All new contents are first written to temporary files, so a full or read-only disk fails before any file is
    replaced. Each is then renamed into place, so other hard links to the old file keep the old contents. A symbolic
    link stays, and its target is replaced. Cached bytecode and folders that become empty are removed.
    """
    new = {Path(path).resolve(): file for path, file in changes.items() if file}
    for path, file in new.items():
        make_folder(path.parent, (file.uid, file.gid))
        staged = _stage(path, file.content, file.mode)
        _set_owner(staged, file.uid, file.gid, strict=path.exists())
        if path.exists():
            shutil.copystat(path, staged)  # for its ACL and security label
            staged.chmod(file.mode)
            # Python checks cached bytecode against the source's size and its time in whole seconds. Move the time on by
            # at least a second, so that bytecode which we can't find or delete is stale too.
            now = max(time.time(), path.stat().st_mtime + 1)
            os.utime(staged, (now, now))
    for path in new:
        _forget_bytecode(path)
        os.replace(_staging_path(path), path)
    gone = [Path(path) for path, file in changes.items() if not file]
    for path in gone:
        _forget_bytecode(path)
        path.unlink(missing_ok=True)
    tidy(map(str, gone))
    for folder in {path.parent for path in (*new, *gone)}:
        if folder.is_dir():
            sync_folder(folder)


def tidy(paths: Iterable[str]) -> None:
    """Remove the temporary files that `write` left for these paths, and any parent folders that are now empty."""
    for name in paths:
        path = Path(name).resolve()
        if _staging_path(path).exists():
            _staging_path(path).unlink()
        for folder in path.parents:
            with contextlib.suppress(OSError):
                if os.listdir(folder) == ["__pycache__"]:
                    shutil.rmtree(folder / "__pycache__")
                folder.rmdir()
            if folder.exists():
                break


def _forget_bytecode(path: Path) -> None:
    """Delete a Python file's cached bytecode from `__pycache__`, if we have permission."""
    if path.suffix == ".py":
        with contextlib.suppress(FileNotFoundError, PermissionError):  # the new modification time also makes it stale
            for name in os.listdir(path.parent / "__pycache__"):
                if name.startswith(f"{path.stem}."):
                    (path.parent / "__pycache__" / name).unlink()
