"""What the controller sends a module: the `bi100_` variables without that prefix, and what the action adds to them."""

from __future__ import annotations

import dataclasses
from typing import Any, Mapping, Sequence, TypeVar

from .vocabulary import Job

Record = TypeVar("Record")


def fill(record: type[Record], values: Mapping[str, Any]) -> Record:
    """Build a dataclass from a mapping, and ignore the keys for which it has no field."""
    names = (field.name for field in dataclasses.fields(record))  # type: ignore[arg-type]
    return record(**{name: values[name] for name in names if name in values})


class Settings:
    """A module's settings. Each part of the code reads those that it needs into a dataclass of its own.

    A test checks that the dataclasses named `...Settings` agree with the roles' argument specs.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def read(self, record: type[Record]) -> Record:
        return fill(record, self._values)

    def changed(self, values: Mapping[str, Any]) -> Settings:
        """Return a copy with these values in place of its own."""
        return Settings({**self._values, **values})


@dataclasses.dataclass(frozen=True)
class RunContext:
    """The values that every action plugin adds to a module's settings."""

    name: str  # the host's name in the inventory
    run: str  # the run's id
    locked: bool  # this run holds the host's lock
    job: str = Job.ROLLOUT
    fleet: Sequence[str] = ()  # the inventory's hosts
    token: str = ""  # names the file in which the module reports its progress: see `waiting`
