"""Tell from a Python process's command and environment whether it imports an install. Nothing is run for that."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from .._base.procs import Process
from .._patching.installs import Install

_OWN_PACKAGES = ("site-packages", "dist-packages")


def imports(process: Process, install: Install) -> bool:
    """Return whether the process would import this install. It is False if the process has ended or can't be read."""
    try:
        package = _package_on_search_path(process, install.package) or _package_in_site_folder(process, install)
        return package is not None and package.samefile(install.root)
    except OSError:
        return False


def _path_through_proc(process: Process, path: str) -> Path:
    """Return a path under /proc to the file that the process calls `path`. Its mounts may differ from ours."""
    return Path(f"/proc/{process.pid}/root{os.path.join(process.directory(), path)}")


def _package_on_search_path(process: Process, package: str) -> Path | None:
    """Return the package's folder, if the process finds one through `python -m` or PYTHONPATH."""
    entries = [""] if "-m" in process.command() else []  # "" is the process's working directory
    entries += [entry for entry in process.environment().get("PYTHONPATH", "").split(":") if entry]
    for entry in entries:
        folder = _path_through_proc(process, entry) / package
        if (folder / "__init__.py").exists():
            return folder
    return None


def _package_in_site_folder(process: Process, install: Install) -> Path | None:
    """Return the install's path, if that is among the packages of the process's own Python."""
    program = next(iter(process.command()), "")
    if not os.path.basename(program).startswith("python"):
        return None
    python = shutil.which(program, path=process.environment().get("PATH", os.defpath)) or program
    prefix = Path(process.directory(), python).parent.parent.resolve()
    site = Path(install.site).resolve()
    is_its_own = site.name in _OWN_PACKAGES and site.parent.parent.parent in (prefix, prefix / "local")
    return _path_through_proc(process, install.root) if is_its_own else None
