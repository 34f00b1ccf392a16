"""Turn a base image into a patched one, by adding one layer. Nothing runs during the build, and nothing is pulled."""

from __future__ import annotations

import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Mapping

from ..._base import disk
from ..._base.disk import Data, File
from ..._base.errors import Refusal
from ..._base.formats import stamped
from ..._base.machine import Context
from ..._base.names import PROGRAM, PROGRAM_LABEL, RUNTIME, SHARED_FOLDERS, STARTUP, STARTUP_LINES, STATE, checked_name
from ..._base.store import digest, fingerprint
from ..._patching import manifest
from ..._patching.patcher import Patcher, Plan, Selection
from ..._serving.settings import ServiceSettings, words
from . import launches
from .engine import Engine, labels
from .files import archive
from .machines import Image
from .patcher import CarriedStore

INPUT = "bi100.fleet.input"  # the label with a hash of all that went into a bake
_REMOVE = "import os, sys; [os.remove(path) for path in sys.argv[1:]]"
_SITE = "import json, site; print('\\nBI100', json.dumps({'result': site.getsitepackages()[0]}))"


class ImageDraft(Image):
    """An image that can be patched: its writes are only collected in `changes`, for the new layer."""

    changes: Mapping[str, File | None] = {}

    def write(self, changes: Mapping[str, File | None]) -> None:
        self.changes = {**self.changes, **changes}

    def site_folder(self) -> str:
        """Return the folder whose .pth files its Python runs."""
        return str(self._answer(_SITE, Context(), request={}))


class DraftStore(CarriedStore):
    """A store that keeps file contents in memory, and doesn't write them to disk.

    Large files are read only when their contents are needed. So a bake that finds its image up to date reads none.
    """

    def __init__(self, folder: Path, machine: Image) -> None:
        super().__init__(folder, machine)
        self.contents: dict[str, Data] = {}

    def put(self, data: Data) -> str:
        key = str(digest(data))
        self.contents[key] = data
        return key


@dataclass(frozen=True)
class BakeSettings:
    """The settings of a bake: the base image, and the tag for the patched one."""

    bake_base: str
    bake_tag: str
    container_engine: object
    force: bool


@dataclass(frozen=True)
class SentProgram:
    """The program `bi100`, which the controller sends to be put into the image."""

    program: str  # in Base64


def bake(
    settings: BakeSettings, service: ServiceSettings, selection: Selection, check_mode: bool, program: bytes
) -> tuple[Plan, dict[str, Any]]:
    """Build the patched image, unless its tag already has one from the same input. Return the plan and the result."""
    engine = Engine(words(settings.container_engine, "container_engine"))
    base = settings.bake_base
    tag = checked_name("image", settings.bake_tag)
    base_record = engine.require("image", base)
    if base == tag:
        raise Refusal(f"bi100_bake_tag and bi100_bake_base are both {tag}. Choose another tag, to keep the base.")
    draft = ImageDraft(engine, base_record, f"The image {base}", service.python)
    launch = launches.from_settings(service, name="", record=base_record)
    launch = replace(launch, command=launch.command or launches.own_command(base_record))
    interpreter = launch.interpreter(draft.python)
    with tempfile.TemporaryDirectory(prefix="bi100-") as name:
        folder = Path(name)
        store = DraftStore(folder / "state", draft)
        plan, _ = Patcher(draft, store, interpreter, RUNTIME).apply(selection, settings.force)
        startup = {f"{draft.site_folder()}/{STARTUP}": File(STARTUP_LINES, 0o644, uid=0, gid=0)}
        our_files = {**_state_files(store), **startup, **_program_files(program, base_record["Config"])}
        layer, removed = _layer(draft, our_files)
        our_labels = {
            "bi100.fleet.base": draft.id,
            "bi100.fleet.generation": plan.generation,
            "bi100.fleet.patches": ",".join(sorted(patch.name for patch in plan.active())),
            PROGRAM_LABEL: "1",
        }
        our_labels[INPUT] = fingerprint([our_labels, list(map(digest, layer)), removed])
        changed = labels(engine.inspect("image", tag)).get(INPUT) != our_labels[INPUT]
        user = base_record["Config"].get("User") or ""
        if changed and not check_mode:
            dockerfile = _dockerfile(base, our_labels, _removal(draft.python, removed, user))
            _build(engine, folder, layer, dockerfile, tag)
    image = {
        "tag": tag,
        "id": engine.inspect("image", tag).get("Id"),
        "user": user,
        "labels": our_labels,
        "layer_bytes": sum(map(len, layer)),
    }
    return plan, {"changed": changed, "image": image}


def _build(engine: Engine, folder: Path, layer: list[Data], dockerfile: str, tag: str) -> None:
    """Write the build's context into `folder`, and build the image."""
    with (folder / "layer.tar").open("wb") as tar:
        tar.writelines(chunk for part in layer for chunk in disk.chunks(part))
    (folder / ".dockerignore").write_text("state\n")
    (folder / "Dockerfile").write_text(dockerfile)
    # podman would otherwise drop the base's health check, which its default format can't hold.
    options = ["--format=docker", "--layers=false"] if engine.is_podman else ["--force-rm"]
    engine.call("build", *options, "--network=none", f"--tag={tag}", str(folder))


def _state_files(store: DraftStore) -> dict[str, File | None]:
    """Return the files of the image's state folder: the manifest, and the contents that no installed file holds.

    The manifest's commit times are set to 0, so that two bakes of the same input give the same bytes.
    """
    entries = {root: replace(entry, committed=0) for root, entry in manifest.entries(store).items()}
    needed = set()
    for entry in entries.values():
        needed |= {entry.patches, entry.wheel, *(original.key for original, _ in entry.files.values() if original)}
        needed |= set(entry.blobs) - {current for _, current in entry.files.values()}
    files = {f"objects/{key}": data for key, data in store.contents.items() if key in needed}
    files["manifest.json"] = json.dumps(stamped("manifest", manifest.dump(entries)), indent=1, sort_keys=True).encode()
    return {f"{STATE}/{name}": File(data, 0o644, uid=0, gid=0) for name, data in files.items()}


def _program_files(program: bytes, config: Mapping[str, Any]) -> dict[str, File]:
    """Return the program `bi100`, and a file that records the base image's entrypoint and arguments.

    `bi100 serve --entrypoint` needs that file: once a platform has replaced the entrypoint with `bi100 serve`, nothing
    else in the container shows the original.
    """
    base = stamped("base", {"entrypoint": config.get("Entrypoint") or [], "cmd": config.get("Cmd") or []})
    return {
        PROGRAM: File(program, 0o755, uid=0, gid=0),
        f"{STATE}/base.json": File(json.dumps(base).encode(), 0o644, uid=0, gid=0),
    }


def _layer(draft: ImageDraft, state: Mapping[str, File | None]) -> tuple[list[Data], list[str]]:
    """Return the layer's archive, and the paths to remove."""
    changes = {**draft.changes, **state}
    stats = draft.stats(changes)
    files = [(stats[path], file) for path, file in changes.items() if file and file != stats[path].file]
    now = max(stat.mtime for stat in stats.values()) + 1  # not the clock, so that a bake is reproducible
    layer = archive(files, now, folders=dict.fromkeys(SHARED_FOLDERS, 0o1777))
    return layer, sorted(path for path, file in changes.items() if not file)


def _removal(python: str, paths: list[str], user: str) -> list[str]:
    """Return the lines of a Dockerfile that remove these paths.

    A layer that is added from an archive can't remove files. Removals are needed when a new wheel drops files, or when
    the base is itself a baked image.
    """
    if not paths:
        return []
    run = f"RUN {json.dumps([python, '-I', '-B', '-c', _REMOVE, *paths])}"
    return ["USER 0", run, f"USER {user}"] if user else [run]


def _dockerfile(base: str, our_labels: Mapping[str, str], removal: list[str]) -> str:
    label = " ".join(f"{name}={json.dumps(value)}" for name, value in our_labels.items())
    return "\n".join([f"FROM {base}", *removal, "ADD layer.tar /", f"LABEL {label}", ""])
