"""Find the install that serves, by asking the service's interpreter without importing the engine."""

from __future__ import annotations

import base64
import csv
from dataclasses import dataclass
from typing import Mapping

from .._base.disk import Data, whole
from .._base.errors import Refusal
from .._base.machine import Interpreter, Machine, answer

# Runs in the engine's interpreter, after a line that sets `packages` and `first`. It imports only from the standard
# library's folder, so that no file in the service's folder can stand in for a module.
_ASK = r"""
import os, sys
path = sys.path[:] = [first if folder == "" else folder for folder in sys.path]

def normal(name):
    return name.lower().replace("-", "_").replace(".", "_")

def describes(name, distribution):
    stem, _, kind = name.rpartition(".")
    rest = normal(stem + "-0").partition(normal(distribution) + "_")
    return kind in ("dist-info", "egg-info") and not rest[0] and rest[2][:1].isdigit()

def metadata(folder, distribution):
    names = os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
    infos = [os.path.join(folder, name) for name in names if describes(name, distribution)]
    files = [os.path.join(info, name) for info in infos for name in ("METADATA", "PKG-INFO")]
    return sorted(filter(os.path.isfile, files), key=os.path.getmtime, reverse=True)

def owners(site, package):
    records = [os.path.join(site, name, "RECORD") for name in os.listdir(site) if name.endswith(".dist-info")]
    row = b"\n%s/__init__.py," % package.encode()
    owning = [record for record in filter(os.path.isfile, records) if row in b"\n" + open(record, "rb").read()]
    files = [os.path.join(os.path.dirname(record), "METADATA") for record in owning]
    return sorted(filter(os.path.isfile, files), key=os.path.getmtime, reverse=True)

def editable(file):
    origin = os.path.join(os.path.dirname(file), "direct_url.json")
    return os.path.exists(origin) and b'"editable":true' in b"".join(open(origin, "rb").read().split())

answer = {}
for package, (distribution, paths) in packages.items():
    specs = (finder.find_spec(package, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    spec = next(filter(None, specs), None)
    if not (spec and spec.has_location and spec.submodule_search_locations):
        continue
    site = os.path.realpath(os.path.dirname(os.path.dirname(spec.origin)))
    root = os.path.realpath(os.path.join(site, package))
    elsewhere = [file for folder in path for file in metadata(folder, distribution)]
    files = metadata(site, distribution) + list(filter(editable, elsewhere)) or owners(site, package)
    lines = open(files[0], encoding="latin-1") if files else []
    new = [name for name in paths if not os.path.exists(os.path.join(site, name))]
    answer[package] = {
        "site": site,
        "root": root,
        "info": os.path.dirname((files + elsewhere + [""])[0]),
        "version": next((line[8:].strip() for line in lines if line.startswith("Version:")), ""),
        "inode": "%d:%d" % (os.stat(root).st_dev, os.stat(root).st_ino),
        "owner": (os.stat(root).st_uid, os.stat(root).st_gid),
        "escapes": [name for name in new if not os.path.realpath(os.path.join(site, name)).startswith(root + "/")],
    }
library = os.path.dirname(os.__file__)
sys.path[:] = [library, os.path.join(library, "lib-dynload")]
import json
print("\nBI100", json.dumps(answer))
"""


@dataclass(frozen=True)
class Install:
    package: str
    site: str  # the folder that holds the package; a patch's paths start here
    root: str  # the package's real folder, which is the same under all its names
    info: str
    version: str  # empty where a wheel has yet to bring the package
    inode: str  # tells whether two inventory hosts share the install
    owner: tuple[int, int]

    def beside(self, package: str) -> Install:
        """Return the place in this install's folder for a package that isn't installed."""
        root = f"{self.site}/{package}"
        return Install(package, self.site, root, f"{root}.dist-info", "", f"{self.inode}/{package}", self.owner)


def locate(
    machine: Machine, interpreter: Interpreter, packages: Mapping[str, tuple[str, list[str]]]
) -> dict[str, Install]:
    """The installed ones among `packages`, which gives each one's distribution and the paths that will be written."""
    program = f"packages, first = {(dict(packages), interpreter.first or interpreter.context.dir)!a}{_ASK}"
    done = machine.run([interpreter.python, "-B", "-"], interpreter.context, program.encode())
    said = answer(done, f"{interpreter.python} can't say where its packages are", "Check bi100_python.")
    installs = {}
    for package, found in said.items():
        if not found["version"]:
            raise Refusal(
                f"The service imports {package} from {found['root']}, which has no package metadata beside it"
                + (
                    f" and hides the install that {found['info']} describes. Move that folder away, or change "
                    "bi100_service_dir or bi100_env."
                    if found["info"]
                    else ". Install the package with pip, or copy its .dist-info folder beside it."
                )
            )
        for path in found.pop("escapes"):
            raise Refusal(f"{path} leads through a link to outside the package {found['root']}.")
        installs[package] = Install(package=package, **{**found, "owner": tuple(found["owner"])})
    return installs


def recorded_hashes(record: Data | None) -> dict[str, str]:
    """What a RECORD file lists, each path with its SHA-256 in hexadecimal, or empty where it gives none."""
    hashes = {}
    for row in csv.reader(whole(record).decode(errors="replace").splitlines()):
        if len(row) > 1:
            algorithm, _, value = row[1].partition("=")
            if algorithm == "sha256" and len(value) != 64:  # some installers, such as Debian's, write hexadecimal
                value = base64.urlsafe_b64decode(value + "==").hex()
            hashes[row[0]] = value if algorithm == "sha256" else ""
    return hashes
