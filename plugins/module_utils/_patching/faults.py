"""Known faults of an engine, each with the patch that mends it and the conditions by which a tree shows it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Mapping, Sequence

from .._base.errors import Misfit
from . import edits, versions
from .records import Conditions, Contents, with_conditions

FEATURES = {
    "chunked_prefill": "chunked prefill",
    "prefix_caching": "prefix caching",
    "several_ranks": "more than one rank",
    # A client's choice, for which no plan is refused. The gate leaves such requests out.
    "several_sequences": "a request for several sequences",
    "streams": "a streamed request",
}


@dataclass(frozen=True)
class Fault:
    patch: str
    package: str
    versions: str
    say: str
    features: Sequence[str]  # it strikes a server that has all of them
    when: Conditions = ()
    unless: Conditions = ()

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Fault:
        return cls(**with_conditions(data))

    def paths(self) -> set[str]:
        return {place.file for place in self.when + self.unless}

    def is_in(self, tree: Contents, version: str) -> bool:
        """Return whether the tree surely has the fault. Of a file that doesn't parse here, nothing is known."""
        try:
            return self._holds(tree, version)
        except Misfit:
            return False

    def is_ruled_out(self, tree: Contents, version: str) -> bool:
        """Return whether the tree surely lacks the fault. Of a file that is left out, nothing is known either."""
        try:
            return self.paths() <= tree.keys() and not self._holds(tree, version)
        except Misfit:
            return False

    def _holds(self, tree: Contents, version: str) -> bool:
        return (
            versions.within(version, self.versions)
            and all(edits.exists(tree[place.file], place) for place in self.when)
            and not any(edits.exists(tree[place.file], place) for place in self.unless)
        )

    def __str__(self) -> str:
        features = " and ".join(FEATURES[name] for name in self.features)
        where = f", and with {features}" if features else ""
        return f"Without the patch {self.patch}{where}, {self.say} Add it to bi100_patches."
