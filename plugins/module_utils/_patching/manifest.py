"""What the state folder says of each install. The fields' names are the stored keys."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping, NamedTuple, Sequence

from .._base.store import Store
from .series import Status

ZERO = "0"  # the generation of files as we found them


class Saved(NamedTuple):
    """A file whose contents are in the store."""

    key: str
    mode: int
    uid: int
    gid: int


@dataclass(frozen=True)
class ManifestEntry:
    """By default, that of an install which was never patched."""

    package: str = ""
    distribution: str = ""
    version: str = ""
    original_version: str = ""
    record: str | None = ""  # the hash of RECORD
    generation: str = ZERO
    inputs: str = ""  # changes with the patches and the originals
    patches: str = ""  # the key of their stored form
    wheel: str = ""
    blobs: Sequence[str] = ()  # the keys of the files that those patches name by hash
    committed: float = 0  # when its files last changed
    statuses: Mapping[str, Status] = field(default_factory=dict)
    files: Mapping[str, tuple[Saved | None, str | None]] = field(default_factory=dict)  # original, and present hash

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> ManifestEntry:
        statuses = {name: Status.load(status) for name, status in data["statuses"].items()}
        files = {path: (saved(each["original"]), each["current"]) for path, each in data["files"].items()}
        return cls(**{**data, "statuses": statuses, "files": files, "blobs": tuple(data.get("blobs", ()))})

    def dump(self) -> dict[str, Any]:
        files = {path: {"original": original, "current": current} for path, (original, current) in self.files.items()}
        statuses = {name: each.dump() for name, each in self.statuses.items()}
        return {**{k: v for k, v in vars(self).items() if v or k != "blobs"}, "statuses": statuses, "files": files}


def saved(data: list[Any] | None) -> Saved | None:
    return Saved(*data) if data else None


def entries(store: Store) -> dict[str, ManifestEntry]:
    """By the install's root."""
    return {root: ManifestEntry.load(entry) for root, entry in store.load("manifest").get("installs", {}).items()}


def dump(installs: Mapping[str, ManifestEntry]) -> dict[str, Any]:
    return {"installs": {root: entry.dump() for root, entry in installs.items()}}
