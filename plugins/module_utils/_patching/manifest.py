"""The manifest: the state folder's record of each install's patches and files. Field names are the stored keys."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping, NamedTuple, Sequence

from .._base.store import Store
from .series import Status

ZERO = "0"  # the generation (the hash of the patched files) of an install without patches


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
    """The state in which the last transaction left an install. The defaults describe one that was never patched."""

    package: str = ""
    distribution: str = ""
    version: str = ""
    original_version: str = ""  # the package's version before a wheel of ours replaced it
    record: str | None = ""  # the hash of RECORD
    generation: str = ZERO  # the hash of the patched files
    inputs: str = ""  # a hash of the patches and the original files
    patches: str = ""  # the hash under which the store keeps the list of patches
    wheel: str = ""  # the hash of the wheel that replaced the original release, if any
    blobs: Sequence[str] = ()  # the hashes of the large files that those patches refer to
    committed: float = 0  # when its files last changed, in seconds since the epoch
    statuses: Mapping[str, Status] = field(default_factory=dict)
    # By path: the saved original, and the hash of what we wrote. Either is None for a file that doesn't exist.
    files: Mapping[str, tuple[SavedFile | None, str | None]] = field(default_factory=dict)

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
