"""What one inventory host should run, and where. Each part is looked up when first needed.

The modules that only change files stop here, which spares them compiling the code that runs a server.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Mapping

from .._base import redact
from .._base.errors import Failure
from .._base.jobs import TRAITS, Traits
from .._base.store import Store
from .._base.vocabulary import Goal, Job
from .._patching.patcher import Patcher, Selection
from .._places import choice
from .._places.place import Place
from .._serving.launch import Launch
from .._serving.releases import Release, Releases
from .._serving.settings import ServiceSettings, words
from .request import Request


@dataclass(frozen=True)
class TargetSettings:
    force: bool
    rollback_to: str


@dataclass(frozen=True)
class Selected:
    selection: Mapping[str, Any] | None = None


@dataclass
class Target(Request):
    pinned: Launch | None = None  # takes the place of what the settings declare

    @property
    def traits(self) -> Traits:
        return TRAITS[Job(self.call.job)]

    @cached_property
    def _named_place(self) -> Place:
        return choice.choose(self.settings)

    @cached_property
    def place(self) -> Place:
        return self._named_place.of(self.kept) if self.kept else self._named_place

    @property
    def store(self) -> Store:
        """The server's own."""
        return self._named_place.server_store

    @property
    def releases(self) -> Releases:
        return Releases.read(self.store)

    @cached_property
    def release(self) -> Release | None:
        """The one to return to."""
        rollback_to = self.traits.fixed_release or self.settings.read(TargetSettings).rollback_to
        return None if self.target is Goal.INVENTORY else self.releases.target(self.target, rollback_to)

    @cached_property
    def kept(self) -> Launch | None:
        if self.pinned or not (self.release and self.release.launch):
            return self.pinned
        return self._named_place.restored(self.release.launch)

    @property
    def declared(self) -> Launch:
        return self.pinned or self._named_place.declared

    @cached_property
    def patcher(self) -> Patcher:
        return self.place.patcher()

    def selection(self) -> Selection:
        if self.release:
            return self.patcher.restoring(self.release.sets)
        return Selection.load(self.settings.read(Selected).selection or {})

    def secrets(self) -> list[str]:
        """Those of the settings, and a container's own where a step has looked at it."""
        given = self.settings.read(ServiceSettings)
        env = {**given.env, **given.service_env}
        found = [given.api_key, *super().secrets(), *redact.secrets_in(env)]
        with contextlib.suppress(Failure, OSError):
            found += redact.secrets_in({}, words(given.service_command, "service_command"))
            if "_named_place" in vars(self):
                found += [self.declared.key(), *redact.secrets_in(self.declared.env, self.declared.server_command)]
        return [each for each in found if each]

    def secret_variables(self) -> list[str]:
        """Return the names of the server's variables that hold what the controller knows to be secret."""
        given = self.settings.read(ServiceSettings)
        secrets = super().secrets()
        env = {**given.env, **given.service_env}
        return [name for name, value in env.items() if any(secret in str(value) for secret in secrets)]
