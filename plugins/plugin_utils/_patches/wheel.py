"""A wheel as a patch.

It replaces the installed release of a package, and all other patches are applied on top of it.
"""

from __future__ import annotations

import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...module_utils._base.errors import Refusal
from ...module_utils._patching.records import wheel_name, wheel_patch
from . import pointers
from .sources import Sources


def main_package(paths: Sequence[str]) -> str:
    """Return the package that has most of a wheel's modules. It is empty if the wheel has no package."""
    modules = Counter(path.partition("/")[0] for path in paths if path.endswith(".py"))
    return next((name for name, _ in modules.most_common() if f"{name}/__init__.py" in paths), "")


class PatchWheel:
    """A wheel file on the controller, with the same interface as `PatchFolder` and `PatchDiff`."""

    requires: Sequence[str] = ()
    optional = False

    def __init__(self, path: Path, family: str) -> None:
        self.path = path
        self.family = family
        self.origin = str(path)
        try:
            pointers.check(path)
            with zipfile.ZipFile(path) as archive:
                self.package = main_package(archive.namelist())
        except (OSError, zipfile.BadZipFile) as error:
            raise Refusal(f"{path} is not a wheel on the controller: {error}.") from None
        if not self.package:
            raise Refusal(f"{path} holds no Python package: no folder at its top has an __init__.py.")
        self.name = wheel_name(self.package)
        self.distribution = path.name.partition("-")[0]

    def render(self, variables: Mapping[str, Any], sources: Sources) -> dict[str, Any]:
        """Return the patch as plain data for the node, and list the wheel among the uploads."""
        return {**wheel_patch(self.package, self.distribution, sources.add(self.path)), "family": self.family}
