"""Known bugs of an engine, each with the patch that fixes it and the conditions that reveal it in the files."""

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
    # These two depend on the client's request, so no plan is refused for them. The gate doesn't send such requests to a
    # server that has the fault.
    "several_sequences": "a request for several sequences",
    "streams": "a streamed request",
}


@dataclass(frozen=True)
class Fault:
    """One entry of a patch's `mends`: a bug that an install has as long as it lacks that patch."""

    patch: str
    package: str
    versions: str
    say: str  # what goes wrong, as the end of a sentence
    features: Sequence[str]  # the bug affects only a server that uses all of these
    when: Conditions = ()
    unless: Conditions = ()

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Fault:
        return cls(**with_conditions(data))

    def paths(self) -> set[str]:
        return {place.file for place in self.when + self.unless}

    def is_in(self, tree: Contents, version: str) -> bool:
        """Return whether the files certainly have the fault. If one of them doesn't parse, the answer is False."""
        try:
            return self._holds(tree, version)
        except Misfit:
            return False

    def is_ruled_out(self, tree: Contents, version: str) -> bool:
        """Return whether the files certainly lack the fault.

        If a needed file wasn't read into `tree`, or doesn't parse, the answer is False.
        """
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
