"""Find which installed copy of a package the service imports. We ask its Python, without importing the package."""

from __future__ import annotations

import base64
import csv
from dataclasses import dataclass
from typing import Mapping

from .._base.disk import Data, whole
from .._base.errors import Refusal
from .._base.machine import Interpreter, Machine, answer

# Runs in the engine's interpreter, after a line that sets `packages` and `first`. Before it imports json, it cuts
# sys.path down to the standard library, so that no file in the service's working folder can shadow a module.
_LOCATE_PROGRAM = r"""
import os, sys
path = sys.path[:] = [first if folder == "" else folder for folder in sys.path]

def normalized(name):
    return name.lower().replace("-", "_").replace(".", "_")

def is_info_folder(name, distribution):
    stem, _, suffix = name.rpartition(".")
    before, _, version = normalized(stem + "-0").partition(normalized(distribution) + "_")
    return suffix in ("dist-info", "egg-info") and not before and version[:1].isdigit()

def newest_first(files):
    return sorted(filter(os.path.isfile, files), key=os.path.getmtime, reverse=True)

def metadata_by_name(folder, distribution):
    names = os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
    infos = [os.path.join(folder, name) for name in names if is_info_folder(name, distribution)]
    return newest_first([os.path.join(info, name) for info in infos for name in ("METADATA", "PKG-INFO")])

def metadata_by_record(site, package):
    records = [os.path.join(site, name, "RECORD") for name in os.listdir(site) if name.endswith(".dist-info")]
    row = b"\n%s/__init__.py," % package.encode()
    owning = [record for record in filter(os.path.isfile, records) if row in b"\n" + open(record, "rb").read()]
    return newest_first([os.path.join(os.path.dirname(record), "METADATA") for record in owning])

def is_editable(file):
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
    on_path = [file for folder in path for file in metadata_by_name(folder, distribution)]
    own = metadata_by_name(site, distribution) + list(filter(is_editable, on_path))
    if not own:
        own = metadata_by_record(site, package)
    candidates = own + on_path
    lines = open(own[0], encoding="latin-1") if own else []
    new = [name for name in paths if not os.path.exists(os.path.join(site, name))]
    stat = os.stat(root)
    answer[package] = {
        "site": site,
        "root": root,
        "info": os.path.dirname(candidates[0]) if candidates else "",
        "version": next((line[len("Version:"):].strip() for line in lines if line.startswith("Version:")), ""),
        "inode": "%d:%d" % (stat.st_dev, stat.st_ino),
        "owner": (stat.st_uid, stat.st_gid),
        "escapes": [name for name in new if not os.path.realpath(os.path.join(site, name)).startswith(root + "/")],
    }
library = os.path.dirname(os.__file__)
sys.path[:] = [library, os.path.join(library, "lib-dynload")]
import json
print("\nBI100", json.dumps(answer))
"""


@dataclass(frozen=True)
class Install:
    """Where a package is installed, and in which release."""

    package: str
    site: str  # the folder that holds the package; a patch's paths start here
    root: str  # the package's folder, with symbolic links resolved
    info: str  # its .dist-info or .egg-info folder
    version: str  # empty if the package isn't installed yet, and a wheel is about to install it
    inode: str  # tells whether two inventory hosts share the install
    owner: tuple[int, int]

    def beside(self, package: str) -> Install:
        """Return an `Install` for a package that isn't installed yet, located in the same folder as this one."""
        root = f"{self.site}/{package}"
        return Install(
            package, self.site, root, f"{root}.dist-info", version="", inode=f"{self.inode}/{package}", owner=self.owner
        )


def locate(
    machine: Machine, interpreter: Interpreter, packages: Mapping[str, tuple[str, list[str]]]
) -> dict[str, Install]:
    """Return the installs of those packages that the interpreter can import.

    `packages` gives each one's distribution, and the paths that will be written. Refuse a package without metadata, and
    a new path that a symbolic link leads out of its package.
    """
    first_on_path = interpreter.first or interpreter.context.dir
    program = f"packages, first = {(dict(packages), first_on_path)!a}{_LOCATE_PROGRAM}"
    done = machine.run([interpreter.python, "-B", "-"], interpreter.context, program.encode())
    reply = answer(done, f"{interpreter.python} can't say where its packages are", "Check bi100_python.")
    installs = {}
    for package, fields in reply.items():
        if not fields["version"]:
            raise _no_metadata(package, fields["root"], fields["info"])
        if escaping := fields.pop("escapes"):
            raise Refusal(f"{escaping[0]} leads through a link to outside the package {fields['root']}.")
        fields["owner"] = tuple(fields["owner"])
        installs[package] = Install(package=package, **fields)
    return installs


def _no_metadata(package: str, root: str, hidden_info: str) -> Refusal:
    """Return the refusal of a package that has no metadata beside it."""
    problem = f"The service imports {package} from {root}, which has no package metadata beside it"
    if hidden_info:
        return Refusal(
            f"{problem} and hides the install that {hidden_info} describes. Move that folder away, or change "
            "bi100_service_dir or bi100_env."
        )
    return Refusal(f"{problem}. Install the package with pip, or copy its .dist-info folder beside it.")


def recorded_hashes(record: Data | None) -> dict[str, str]:
    """Return each path that a RECORD file lists, with its SHA-256 in hexadecimal, or empty where it gives none."""
    hashes = {}
    for row in csv.reader(whole(record).decode(errors="replace").splitlines()):
        if len(row) < 2:
            continue
        path = row[0]
        algorithm, _, value = row[1].partition("=")
        if algorithm != "sha256":
            hashes[path] = ""
        elif len(value) == 64:  # some installers, such as Debian's, write hexadecimal
            hashes[path] = value
        else:
            hashes[path] = base64.urlsafe_b64decode(value + "==").hex()
    return hashes
