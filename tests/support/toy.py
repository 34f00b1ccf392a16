"""A made-up package of a few lines, installed as pip would, for tests of the patch engine itself."""

import base64
import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace

import yaml
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Refusal
from ansible_collections.bi100.fleet.plugins.module_utils._patching.records import ENGINE, Patch
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches.sources import Sources
from ansible_collections.bi100.fleet.plugins.plugin_utils._patches.wheel import PatchWheel

from tests.support import patching

CORE, UTIL = "vllm/core.py", "vllm/util.py"
FILES = {
    "vllm/__init__.py": b"",
    CORE: b"LIMIT = 1\n\n\ndef step(x):\n    y = scale(x)\n    return y\n\n\ndef scale(x):\n    return x * LIMIT\n",
    UTIL: b"NAME = 'toy'\n",
}


def release(version, files, name="vllm"):
    """The files with their metadata."""
    info = f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(),
        f"{info}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    hashes = {path: base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode() for path, data in files.items()}
    rows = [f"{path},sha256={hashes[path].rstrip('=')},{len(data)}\n" for path, data in files.items()]
    return {**files, f"{info}/RECORD": "".join([*rows, f"{info}/RECORD,,\n"]).encode()}


def wheel(folder, version, files, name="vllm"):
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in release(version, files, name).items():
            archive.writestr(zipfile.ZipInfo(member), data)  # a fixed date, so that the same wheel has the same hash
    return path


def with_wheel(selection, folder, version, files):
    sources = Sources()
    patch = Patch.load(PatchWheel(wheel(folder, version, files), ENGINE).render({}, sources))
    return replace(selection, patches=[*selection.patches, patch], uploads={**selection.uploads, **sources.uploads})


def write(folder, files):
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data if isinstance(data, bytes) else data.encode())
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stamps(folder):
    """What any write under the folder would change."""
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in (folder, *folder.rglob("*"))}


def set_limit(value):
    return {"file": CORE, "assigns": "LIMIT", "replace": f"LIMIT = {value}"}


class Toy:
    """An install in `site`, its `state`, and a folder of `patches` that are all selected."""

    def __init__(self, folder, files=FILES, version="1.0"):
        self.folder, self.site, self.state, self.patches = (folder / name for name in ("", "site", "state", "patches"))
        write(self.site, release(version, files))
        self.patches.mkdir()
        self.patcher = patching.patcher(self.site, self.state)

    def add(self, name, *edits, holds=None, **keys):
        """A patch folder. It `holds` files by path, and installs them all."""
        self.drop(name)
        files = [{"src": path, "dest": path[: -3 if path.endswith(".j2") else None]} for path in holds or ()]
        document = {"package": "vllm", "files": files, "edits": list(edits), **keys}
        write(self.patches / name, {"patch.yml": yaml.safe_dump(document), **(holds or {})})

    def drop(self, *names):
        for name in names:
            shutil.rmtree(self.patches / name, ignore_errors=True)

    def selection(self, **settings):
        return patching.selection(**{"patches": [], "patch_dirs": [self.patches], **settings})

    def apply(self, force=False, **settings):
        plan, _ = self.patcher.apply(self.selection(**settings), force)
        return {name: status.state for name, status in plan.statuses.items()}

    def revert(self, force=False):
        return self.apply(force, patches=None, patch_state="absent")

    def refusal(self, **settings):
        """Why a run is refused, which must leave the install as it was."""
        before = self.contents()
        try:
            states = self.apply(**settings)
        except Refusal as refusal:
            assert self.contents() == before
            return str(refusal)
        raise AssertionError(f"not refused: {states}")

    def contents(self):
        return contents(self.site)

    def read(self, path):
        return (self.site / path).read_bytes()

    def evaluate(self, expression, **env):
        """In a new interpreter that has imported the package."""
        command = [sys.executable, "-S", "-c", f"from vllm import core, util; print({expression})"]
        return subprocess.check_output(command, env={"PYTHONPATH": str(self.site), **env}, text=True).strip()

    def pip_install(self, path):
        options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--force-reinstall"]
        prefix = self.folder  # pip uninstalls only what really lies inside its environment
        if not (prefix / "bin").exists():
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
            (packages,) = prefix.glob("lib/*/site-packages")
            packages.rmdir()
            packages.symlink_to(self.site)
        pip = [sys.executable, "-m", "pip", "--python", prefix / "bin/python", "--isolated", "install", *options, path]
        subprocess.run(pip, check=True, env={**os.environ, "PYTHONPATH": ""})
