"""Read and replace files on this machine, so that no crash leaves a torn one."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterable, Mapping


@dataclass(frozen=True)
class File:
    data: bytes = field(repr=False)
    mode: int
    uid: int
    gid: int


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _staged(path: Path) -> Path:
    return path.with_name(f".{path.name}.bi100-new")


def _stage(path: Path, data: bytes, mode: int) -> Path:
    staged = _staged(path)
    staged.unlink(missing_ok=True)
    descriptor = os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(descriptor, "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
    except OSError as error:
        staged.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None
    return staged


def make_folder(folder: Path, owner: tuple[int, int] | None = None) -> None:
    """Make what is missing of a folder, readable by all whatever the umask: the service's user may be another."""
    if not folder.is_dir():
        make_folder(folder.parent, owner)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        if owner:
            _give(folder, *owner, strict=False)
        sync_folder(folder.parent)


def _give(path: Path, uid: int, gid: int, strict: bool) -> None:
    try:
        os.chown(path, uid, gid)
    except PermissionError:
        if strict:
            raise


def save(path: Path, data: bytes, mode: int = 0o600) -> None:
    make_folder(path.parent)
    os.replace(_stage(path, data, mode), path)
    sync_folder(path.parent)


def read(paths: Iterable[str]) -> dict[str, File | None]:
    files: dict[str, File | None] = {}
    for path in paths:
        try:
            info = os.stat(path)
            files[path] = File(Path(path).read_bytes(), stat.S_IMODE(info.st_mode), info.st_uid, info.st_gid)
        except FileNotFoundError:
            files[path] = None
    return files


def _may_write(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=True)


def check_writable(paths: Iterable[str]) -> None:
    """Raise the error that `write` would meet with these paths, as far as looking can tell."""
    for path in (Path(name).resolve() for name in paths):
        folder = next(each for each in path.parents if each.exists())
        if os.statvfs(path if path.exists() else folder).f_flag & os.ST_RDONLY:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))
        # Root may write any file but an immutable one. Others can't give a new file its old owner.
        foreign = path.exists() and (path.stat().st_uid != os.geteuid() if os.geteuid() else not _may_write(path))
        if foreign or not _may_write(folder):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(path))


def write(changes: Mapping[str, File | None]) -> None:
    """Replace or remove files. All are staged first, so a full or read-only disk shows before any is replaced.

    A rename leaves other hard links as they were, and following symbolic links first keeps those.
    """
    new = {Path(path).resolve(): file for path, file in changes.items() if file}
    for path, file in new.items():
        make_folder(path.parent, (file.uid, file.gid))
        staged = _stage(path, file.data, file.mode)
        _give(staged, file.uid, file.gid, strict=path.exists())
        if path.exists():
            shutil.copystat(path, staged)  # for its ACL and security label
            staged.chmod(file.mode)
            # Bytecode kept elsewhere is matched to its source by whole seconds and size.
            now = max(time.time(), path.stat().st_mtime + 1)
            os.utime(staged, (now, now))
    for path in new:
        _forget_bytecode(path)
        os.replace(_staged(path), path)
    gone = [Path(path) for path, file in changes.items() if not file]
    for path in gone:
        _forget_bytecode(path)
        path.unlink(missing_ok=True)
    tidy(map(str, gone))
    for folder in {path.parent for path in (*new, *gone)}:
        if folder.is_dir():
            sync_folder(folder)


def tidy(paths: Iterable[str]) -> None:
    """Remove what was staged for these paths, and the folders that are left empty."""
    for name in paths:
        path = Path(name).resolve()
        if _staged(path).exists():
            _staged(path).unlink()
        for folder in path.parents:
            with contextlib.suppress(OSError):
                if os.listdir(folder) == ["__pycache__"]:
                    shutil.rmtree(folder / "__pycache__")
                folder.rmdir()
            if folder.exists():
                break


def _forget_bytecode(path: Path) -> None:
    if path.suffix == ".py":
        with contextlib.suppress(FileNotFoundError, PermissionError):  # the new file's time outdates it as well
            for name in os.listdir(path.parent / "__pycache__"):
                if name.startswith(f"{path.stem}."):
                    (path.parent / "__pycache__" / name).unlink()
