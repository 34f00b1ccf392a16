"""Private copies of released FlashInfer and SGLang, changed just enough for the patched code to run on a CPU.

Each copy's `__init__.py` imports its stand-ins, so they need no `sitecustomize` and affect no other package on the
node. No file that a patch edits is changed.
"""

from __future__ import annotations

import shutil
from pathlib import Path

from lab import releases

STAND_INS = Path(__file__).with_name("extras_stand_ins")
# Up to 500 MB that only a GPU's compiler reads, so they are linked and not copied.
_CUDA_SOURCES = ("flashinfer/data", "sglang/kernels/jit/csrc")


def add(site_dir: Path | str, distribution: str, version: str) -> dict[str, str]:
    """Put a release into a site folder, and return the environment under which its kernels run on a CPU."""
    packages = {"flashinfer-python": "flashinfer", "sglang": "sglang"}
    if distribution not in packages:
        raise ValueError(f"The lab has no {distribution!r}; choose from {', '.join(packages)}.")
    package = Path(site_dir, packages[distribution])
    if package.exists():
        raise ValueError(f"{site_dir} has {distribution} already.")
    release = releases.unpack(distribution, version)
    _copy(release, Path(site_dir))

    shutil.copy(STAND_INS / f"for_{package.name}.py", package / "_lab_stand_ins.py")
    init = package / "__init__.py"
    # SGLang's own __init__ imports its whole server, with a hundred dependencies.
    kept = init.read_text(encoding="utf-8") if package.name == "flashinfer" else ""
    init.write_text(f"{kept}from . import _lab_stand_ins\n", encoding="utf-8")
    # FlashInfer makes its cache folder and log on import, by default in the home folder.
    return {"TRITON_INTERPRET": "1", "FLASHINFER_WORKSPACE_BASE": str(Path(site_dir).absolute())}


def _copy(release: Path, site: Path) -> None:
    """Copy a release into the site folder, with links in place of its large folders of CUDA sources."""
    unused = shutil.ignore_patterns("*.cu", "__pycache__")
    linked = [release / path for path in _CUDA_SOURCES if (release / path).is_dir()]

    def ignore(folder: str, names: list[str]) -> set[str]:
        return unused(folder, names) | {name for name in names if Path(folder, name) in linked}

    shutil.copytree(release, site, ignore=ignore, dirs_exist_ok=True)
    for path in linked:
        (site / path.relative_to(release)).symlink_to(path)
