"""Faults that are known to kill a server, and that a patch which isn't selected would mend."""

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
        try:
            return (
                versions.within(version, self.versions)
                and all(edits.exists(tree[place.file], place) for place in self.when)
                and not any(edits.exists(tree[place.file], place) for place in self.unless)
            )
        except Misfit:  # of a file that doesn't parse here, nothing is known
            return False

    def __str__(self) -> str:
        features = " and ".join(FEATURES[name] for name in self.features)
        where = f", and with {features}" if features else ""
        return f"Without the patch {self.patch}{where}, {self.say} Add it to bi100_patches."
