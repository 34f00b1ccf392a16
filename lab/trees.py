"""Make private installs of vLLM 0.6.3: the release, an imitation of the vendor's build, or a copy of a real node's."""

from __future__ import annotations

import base64
import compileall
import csv
import hashlib
import re
import shutil
import sys
from importlib.metadata import distributions
from pathlib import Path

from lab import likeness
from lab.cache import CACHE, cached
from lab.releases import unpack

VERSION = "0.6.3"
VENDOR_VERSION = f"{VERSION}+corex.3.2.3"


def release(dest: Path, bytecode: bool = False) -> Path:
    """Copy the release into the site-packages folder `dest`, and return `dest`.

    `bytecode` adds compiled files, which is worth it if the copy will be imported.
    """
    return _copy(unpack("vllm", VERSION), dest, bytecode)


def vendor(dest: Path, bytecode: bool = False) -> Path:
    """Copy the likeness of the vendor's build into the site folder `dest`, and return that.

    Importing it needs the stand-ins of `lab.virtual.install`.
    """
    recipe = hashlib.sha256(Path(__file__).read_bytes() + Path(likeness.__file__).read_bytes()).hexdigest()[:12]
    return _copy(cached(CACHE / "trees" / f"vendor-{recipe}", _derive_vendor), dest, bytecode)


def find(folder: Path | str) -> Path:
    """Return the `vllm` package that is `folder` or lies in it. Anything but vLLM 0.6.3 is refused."""
    given = Path(folder).resolve()
    package = given / "vllm" if (given / "vllm").is_dir() else given
    if not given.is_dir():
        raise ValueError(f"{given} is not a folder. Give a copy of a node's vllm folder.")
    for name in ("__init__.py", "_custom_ops.py", "entrypoints/openai/api_server.py", "attention/ops/paged_attn.py"):
        if not (package / name).is_file():
            raise ValueError(f"{given} is not vLLM {VERSION}: there is no {package / name}.")
    _version(package)
    return package


def real(dest: Path, folder: Path | str) -> Path:
    """Copy the package that `find` finds into the site folder `dest`, as pip would have installed it."""
    package = find(folder)
    version = _version(package)
    shutil.copytree(package, dest / "vllm", ignore=shutil.ignore_patterns("__pycache__"))
    metadata = dest / f"vllm-{version}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n")
    _write_record(dest, metadata / "RECORD")
    return dest


def _version(package: Path) -> str:
    """Return the version that pip would show for the package, and refuse any but 0.6.3.

    The package's own version.py comes first, since the metadata beside it may be another's.
    """
    sources = b"\n".join(path.read_bytes() for path in sorted(package.glob("*version.py")))
    in_source = [match.decode() for match in re.findall(rb"(?m)^\W*__version__ *=[^\n'\"]*['\"](\d[\w.+]*)", sources)]
    in_metadata = [install.version for install in distributions(name="vllm", path=[str(package.parent)])]
    versions = in_source + in_metadata
    if not versions:
        raise ValueError(
            f"{package} doesn't say that it is vLLM {VERSION}: its version.py names no version. "
            "Copy the node's vllm-*.dist-info folder beside it."
        )
    version = versions[0]
    if not re.fullmatch(rf"{re.escape(VERSION)}(\.post\d+)?(\+.*)?", version):
        raise ValueError(f"{package} is vLLM {version}, and the lab runs only {VERSION}.")
    # Only the metadata has the vendor's suffix, +corex. Without metadata, the vendor's build is known by its use of
    # ixformer.
    for full_version in in_metadata:
        if full_version.startswith(version):
            return full_version
    is_vendors = version == VERSION and b"ixformer" in (package / "_custom_ops.py").read_bytes()
    return VENDOR_VERSION if is_vendors else version


def _copy(source: Path, dest: Path, bytecode: bool) -> Path:
    """Copy an install into `dest`, with or without its bytecode, and return `dest`.

    The files aren't linked, so that a test may write to any. They keep their times, so bytecode stays valid.
    """

    def compile_into(folder: Path) -> None:
        compileall.compile_dir(_copy(source, folder, bytecode=False), quiet=1)

    if bytecode:
        source = cached(CACHE / "trees" / f"{source.name}-{sys.implementation.cache_tag}", compile_into)
    ignore = None if bytecode else shutil.ignore_patterns("__pycache__")
    shutil.copytree(source, dest, ignore=ignore, dirs_exist_ok=True)
    return Path(dest)


def _derive_vendor(site: Path) -> None:
    """Fill a site folder with the likeness of the vendor's build, and with metadata to match."""
    release(site)
    likeness.derive(site / "vllm")
    metadata = (site / f"vllm-{VERSION}.dist-info").rename(site / f"vllm-{VENDOR_VERSION}.dist-info")
    text = (metadata / "METADATA").read_bytes()
    (metadata / "METADATA").write_bytes(text.replace(VERSION.encode(), VENDOR_VERSION.encode(), 1))
    _write_record(site, metadata / "RECORD")


def _write_record(site: Path, record: Path) -> None:
    """Write a RECORD that lists every file in the site folder, as pip does."""
    rows = []
    for path in sorted(site.rglob("*")):
        if path.is_file() and path != record:
            content = path.read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            name = path.relative_to(site).as_posix()
            rows.append([name, f"sha256={digest}", str(len(content))])
    with record.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([*rows, [record.relative_to(site).as_posix(), "", ""]])
