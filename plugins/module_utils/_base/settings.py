"""What the controller sends a module: the `bi100_` variables without that prefix, and what the action adds to them."""

from __future__ import annotations

import dataclasses
from typing import Any, Mapping, Sequence, TypeVar

from .vocabulary import Job

Record = TypeVar("Record")


def fill(record: type[Record], values: Mapping[str, Any]) -> Record:
    """Return a dataclass made from those of the values that it has fields for."""
    names = (field.name for field in dataclasses.fields(record))  # type: ignore[arg-type]
    return record(**{name: values[name] for name in names if name in values})


class Settings:
    """A module's settings, from which each part reads a record of its own.

    A test holds the records that are named `...Settings` against the roles' argument specs.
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
    """What every action adds: the inventory's name for the host, the run, and whether that holds the host's lock."""

    name: str
    run: str
    locked: bool
    job: str = Job.ROLLOUT
    fleet: Sequence[str] = ()  # the inventory's hosts
    token: str = ""  # see `waiting`
