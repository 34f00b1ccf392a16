"""Released wheels, as the real targets of the patches. Runs on Python 3.8 with the standard library and pip."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from lab.cache import CACHE, cached

WHEELS = CACHE / "wheels"
RELEASES = CACHE / "releases"

# Only the Python files are used, so every machine asks for the same wheel, whether or not it could run it.
_PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 43))]
_TARGET = ["--python-version=3.12", "--ignore-requires-python", *(f"--platform={name}" for name in _PLATFORMS)]


def _stem(distribution: str, version: str) -> str:
    """Return how the name of a release's wheel begins."""
    return f"{re.sub(r'[-_.]+', '_', distribution).lower()}-{version}"


def wheel(distribution: str, version: str) -> Path:
    """Return the path of a release's wheel, which is downloaded on first use."""
    if downloaded := sorted(WHEELS.glob(f"{_stem(distribution, version)}-*.whl")):
        return downloaded[0]
    WHEELS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WHEELS) as folder:
        download = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest", folder]
        pip = subprocess.run([*download, *_TARGET, f"{distribution}=={version}"], capture_output=True, text=True)
        if pip.returncode:
            raise RuntimeError(f"pip could not download {distribution} {version}:\n{pip.stderr}")
        (path,) = Path(folder).iterdir()
        return path.replace(WHEELS / path.name)


def unpack(distribution: str, version: str) -> Path:
    """Return a shared folder with a release's files and metadata, without its .so files. Don't write to it."""

    def extract(folder: Path) -> None:
        with zipfile.ZipFile(wheel(distribution, version)) as archive:
            archive.extractall(folder, [name for name in archive.namelist() if not re.search(r"\.so(\.\d+)*$", name)])

    return cached(RELEASES / _stem(distribution, version), extract)
