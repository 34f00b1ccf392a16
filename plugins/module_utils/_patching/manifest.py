"""What the state folder says of each install. The fields' names are the stored keys."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping, NamedTuple, Sequence

from .._base.store import Store
from .series import Status

ZERO = "0"  # the generation of files as we found them


class SavedFile(NamedTuple):
    """A file whose contents are in the store."""

    key: str
    mode: int
    uid: int
    gid: int

    @classmethod
    def load(cls, data: list[Any] | None) -> SavedFile | None:
        """Return the record of a stored list, or None where there was no file."""
        return cls(*data) if data else None


@dataclass(frozen=True)
class ManifestEntry:
    """What was last committed to an install. The defaults are those of one that was never patched."""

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
    files: Mapping[str, tuple[SavedFile | None, str | None]] = field(default_factory=dict)  # original, and present hash

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> ManifestEntry:
        fields = dict(data)
        fields["statuses"] = {name: Status.load(status) for name, status in data["statuses"].items()}
        fields["files"] = {
            path: (SavedFile.load(file["original"]), file["current"]) for path, file in data["files"].items()
        }
        fields["blobs"] = tuple(data.get("blobs", ()))
        return cls(**fields)

    def dump(self) -> dict[str, Any]:
        data = dict(vars(self))
        data["statuses"] = {name: status.dump() for name, status in self.statuses.items()}
        data["files"] = {
            path: {"original": original, "current": current} for path, (original, current) in self.files.items()
        }
        if not self.blobs:
            del data["blobs"]
        return data


def entries(store: Store) -> dict[str, ManifestEntry]:
    """Return the manifest's entries, by each install's root."""
    installs = store.load("manifest").get("installs", {})
    return {root: ManifestEntry.load(entry) for root, entry in installs.items()}


def dump(installs: Mapping[str, ManifestEntry]) -> dict[str, Any]:
    return {"installs": {root: entry.dump() for root, entry in installs.items()}}
