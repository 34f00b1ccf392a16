"""A program that runs a site's patch script, and tells what that changed. It imports nothing of ours.

It runs in the engine's interpreter, and only on a throwaway machine. Its input is a request on one line, the script's
folder as a zip, and then the input of the program that brings the files back to how they were found.
"""

from __future__ import annotations

import base64
import contextlib
import csv
import email
import hashlib
import io
import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import zipfile
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator, Mapping, NamedTuple, Sequence, Tuple
from urllib.parse import unquote

WORK = "/bi100-script"
MAX_BYTES = 128 << 20
_OUTPUT_BYTES = 16 << 10
_UNWATCHED = ("__pycache__", ".git")

Stamp = Tuple[int, int, int, int]  # size, mode, mtime and ctime: any write changes one of them
Stamps = Dict[str, Stamp]  # by path
REMOVED = (0, 0, 0, 0)


class Package(NamedTuple):
    """An importable package that has metadata.

    `info` is its metadata folder, `recorded` has the paths in its RECORD, and `files` has its files on disk. All are
    relative to the folder `site`.
    """

    site: str
    info: str
    recorded: frozenset[str]
    files: Stamps

    def release(self) -> tuple[str, str, object]:
        """Return what changes when pip installs the package again."""
        return self.site, self.info, self.files.get(f"{self.info}/RECORD")

    def real(self, paths: Iterable[str]) -> set[str]:
        """Return these paths of the package as absolute ones, with links resolved."""
        return {os.path.realpath(f"{self.site}/{path}") for path in paths}


def stamp(info: os.stat_result) -> Stamp:
    """Return the values that show whether a file has changed, or REMOVED for an overlay's whiteout."""
    # An overlay marks a removed file with a whiteout, a character device. All whiteouts are hard links to one inode, so
    # each new one changes the times of the others.
    if stat.S_ISCHR(info.st_mode):
        return REMOVED
    return info.st_size, info.st_mode, info.st_mtime_ns, info.st_ctime_ns


def stamps(top: str, follow: bool = False) -> Stamps:
    """Return the stamps of the files on the file system of `top`, by their paths from there."""
    by_path = {}
    pending = [""]
    device = os.stat(top).st_dev
    while pending:
        folder = pending.pop()
        for entry in os.scandir(f"{top}/{folder}"):
            if not entry.is_dir(follow_symlinks=False):
                info = entry.stat(follow_symlinks=follow and entry.is_file())
                by_path[folder + entry.name] = stamp(info)
            elif entry.name not in _UNWATCHED and entry.stat().st_dev == device:
                pending.append(f"{folder}{entry.name}/")
    return by_path


def everything() -> Stamps:
    """Return the stamps of all files that the script may have written. On overlays, only the upper layers are read."""
    layers = os.environ.get("BI100_LAYERS")
    tops = {unquote(layer.name): layer.path for layer in os.scandir(layers)} if layers else {"/": "/"}
    return {os.path.join(point, path): mark for point, top in tops.items() for path, mark in stamps(top).items()}


def differing(before: Stamps, after: Stamps) -> set[str]:
    return {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}


def metadata(site: str) -> dict[str, frozenset[str]]:
    """Return each folder of metadata in `site`, the newest first, with the files there that its RECORD lists."""
    infos = [info for info in Path(site).glob("*-info") if info.is_dir()]
    by_folder = {}
    for info in sorted(infos, key=os.path.getmtime, reverse=True):
        text = (info / "RECORD").read_text(errors="replace") if (info / "RECORD").exists() else ""
        paths = (row[0] for row in csv.reader(text.splitlines()) if row)
        by_folder[info.name] = frozenset(path for path in paths if not path.startswith(("/", "..")))
    return by_folder


def packages(sites: Sequence[str]) -> dict[str, Package]:
    """Return the packages that have metadata, by name.

    If several site folders have the same package, the first one counts, as it does for Python's own imports.
    """
    by_name = {}
    seen: set[str] = set()
    for site in filter(os.path.isdir, sites):
        infos = metadata(site)
        for name in {path.parent.name for path in Path(site).glob("*/__init__.py")} - seen:
            seen.add(name)
            owners = [info for info, recorded in infos.items() if f"{name}/__init__.py" in recorded]
            owners += [info for info in infos if info.lower().startswith(f"{name.lower()}-")]
            if owners and name.isidentifier():
                folders = (name, owners[0])
                files = {
                    f"{folder}/{path}": stamp
                    for folder in folders
                    for path, stamp in stamps(f"{site}/{folder}", follow=True).items()
                }
                by_name[name] = Package(site, owners[0], infos[owners[0]], files)
    return by_name


def unpack(archive: bytes, folder: Path) -> None:
    """Extract a zip into the folder, with its files' permissions, which zipfile itself doesn't restore."""
    with zipfile.ZipFile(io.BytesIO(archive)) as members:
        for member in members.infolist():
            os.chmod(members.extract(member, folder), member.external_attr >> 16 & 0o777)


def restore(program: str) -> None:
    """Run the program that brings the files back to how they were found, on the rest of our input."""
    with tempfile.TemporaryFile() as request:
        shutil.copyfileobj(sys.stdin.buffer, request)
        request.seek(0)
        output = subprocess.check_output([sys.executable, "-I", "-B", "-c", program], stdin=request)
    error = json.loads(output.rpartition(b"\nBI100 ")[2]).get("error")
    if error:
        raise OSError(*error)


def run(script: Path, seconds: float) -> tuple[int | None, str]:
    """Return the script's exit status, which is None if it took too long, and the end of its output."""
    first = script.read_bytes().partition(b"\n")[0]
    if first.startswith(b"#!"):
        program = os.fsdecode(first[2:]).strip().split(None, 1)
    else:
        program = [sys.executable if script.suffix == ".py" else "bash"]
    env = {**os.environ, "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    with tempfile.TemporaryFile("a+b") as output:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        child = subprocess.Popen([*program, script], cwd=script.parent, env=env, start_new_session=True, **streams)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(seconds)
        start = max(0, output.seek(0, os.SEEK_END) - _OUTPUT_BYTES)
        output.seek(start)
        text = output.read().decode(errors="replace")
    return child.returncode, text.partition("\n")[2] if start else text


def sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        for chunk in iter(lambda: stream.read(1 << 20), b""):
            digest.update(chunk)
    return digest.hexdigest()


def change(name: str, old: Package | None, new: Package, ignore: Sequence[str]) -> dict[str, Any]:
    """Return the files that the script wrote and deleted in one package.

    If the script installed or reinstalled the package, `new_release` is true and `written` has all its files.
    """
    new_release = old is None or old.release() != new.release()

    def kept(paths: Iterable[str]) -> Iterator[str]:
        """Yield the paths that belong in a patch: no bytecode, no ignored files, and metadata only of a new release."""
        for path in paths:
            ignored = path not in new.recorded and any(fnmatch(path, pattern) for pattern in ignore)
            if (new_release or path.startswith(f"{name}/")) and not ignored and not path.endswith(".pyc"):
                yield path

    before = old.files if old else {}
    listed = {*new.files, *new.recorded}
    present = {path for path in kept(listed) if os.path.isfile(f"{new.site}/{path}")}
    deleted = {path for path in kept(before.keys() - present) if path.startswith(f"{name}/")}
    if old and new_release:
        deleted -= old.recorded  # installing the captured wheel removes the old release's files anyway
    described = Path(new.site, new.info, "METADATA" if new.info.endswith(".dist-info") else "PKG-INFO")
    fields = email.message_from_bytes(described.read_bytes())
    return {
        "package": name,
        "distribution": fields["Name"],
        "version": fields["Version"],
        "site": new.site,
        "info": new.info,
        "new_release": new_release,
        "written": sorted(present if new_release else present & differing(before, new.files)),
        "deleted": sorted(path for path in deleted if path not in new.files),
        "hashes": {} if new_release else {path: sha256(f"{new.site}/{path}") for path in present},
    }


def packed(changes: Sequence[Mapping[str, Any]]) -> str:
    """Return the written files as a zip, in Base64."""
    stream = io.BytesIO()
    sources = {path: f"{package['site']}/{path}" for package in changes for path in package["written"]}
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path, source in sources.items():
            archive.write(source, path)
            if stream.tell() > MAX_BYTES:
                largest = max(sources, key=lambda name: os.path.getsize(sources[name]))
                sys.exit(f"it changes more than {MAX_BYTES >> 20} MiB, compressed, and {largest} is the largest file")
    return base64.b64encode(stream.getvalue()).decode()


def watch(request: Mapping[str, Any]) -> dict[str, Any]:
    """Run the script, and return its status and output, each package's changes, and what it wrote elsewhere."""
    for path, key in request["landmarks"].items():
        if not os.path.isfile(path) or sha256(path) != key:
            sys.exit(f"{path} is on a volume or a file system of which no throwaway copy can be made")
    folder = Path(WORK, request["folder"])
    unpack(sys.stdin.buffer.read(request["folder_bytes"]), folder)
    restore(request["restorer"])
    sites = list(dict.fromkeys(map(os.path.realpath, [*request["path"], *request["sites"]])))
    old = packages(sites)
    before = everything()
    status, output = run(folder / request["script"], request["seconds"])
    if status != 0:
        return {"status": status, "output": output}
    new = packages(sites)
    after = everything()
    # Ignore a whiteout that has disappeared: `restore` made it, and the script has created that folder again.
    outside = {path for path in differing(before, after) if path in after or before[path] != REMOVED}

    changes = []
    for name in sorted(name for name in new if new[name] != old.get(name)):
        changes.append(change(name, old.get(name), new[name], request["ignore"]))
        outside -= new[name].real([*changes[-1]["written"], *changes[-1]["deleted"]])
        if name in old:
            old_package = old[name]
            replaced = [*old_package.files, *old_package.recorded] if changes[-1]["new_release"] else []
            # Where a whole folder is removed, an overlay notes only the folder.
            for path in (*replaced, *changes[-1]["deleted"]):
                outside -= old_package.real(_with_parents(path))
    named = sorted(path for path in outside if not path.startswith(f"{WORK}/") and Path(path).name not in _UNWATCHED)
    return {"status": 0, "output": output, "changes": changes, "archive": packed(changes), "outside": named}


def _with_parents(path: str) -> list[str]:
    return [path, *map(str, Path(path).parents)]


if __name__ == "__main__":
    asked = json.loads(sys.stdin.buffer.readline())
    try:
        print("\nBI100", json.dumps(watch({**asked, "path": [*asked["first"], *sys.path]})))
    except OSError as error:
        sys.exit(str(error))
