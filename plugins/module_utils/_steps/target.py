"""What one inventory host should run, and where. Each part is looked up when first needed.

The modules that only change files use `Target` instead of `Node`, so they needn't compile the code that runs a server.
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
    """What the action adds to the settings: the rendered patches that the inventory selects."""

    selection: Mapping[str, Any] | None = None


@dataclass
class Target(Request):
    """A `Request` with the node's files, its stored releases, and the place (host or container) where it runs."""

    pinned: Launch | None = None  # if set, this launch is used instead of the one in the settings

    @property
    def traits(self) -> Traits:
        return TRAITS[Job(self.call.job)]

    @cached_property
    def _named_place(self) -> Place:
        """The host or container that the settings name."""
        return choice.choose(self.settings)

    @cached_property
    def place(self) -> Place:
        """Where the wanted server runs. The launch in `kept` may name another image than the settings do."""
        return self._named_place.of(self.kept) if self.kept else self._named_place

    @property
    def store(self) -> Store:
        """The state folder of this server alone."""
        return self._named_place.server_store

    @property
    def releases(self) -> Releases:
        return Releases.read(self.store)

    @cached_property
    def release_to_restore(self) -> Release | None:
        """The release to return to, or None if the inventory says what is wanted."""
        rollback_to = self.traits.fixed_release or self.settings.read(TargetSettings).rollback_to
        return None if self.target is Goal.INVENTORY else self.releases.target(self.target, rollback_to)

    @cached_property
    def kept(self) -> Launch | None:
        """The launch that takes the place of the inventory's: the pinned one, or that of the release to return to."""
        if self.pinned or not (self.release_to_restore and self.release_to_restore.launch):
            return self.pinned
        return self._named_place.restored(self.release_to_restore.launch)

    @property
    def declared(self) -> Launch:
        """The launch that the settings describe, unless one is pinned."""
        return self.pinned or self._named_place.declared

    @cached_property
    def patcher(self) -> Patcher:
        return self.place.patcher()

    def selection(self) -> Selection:
        """Return the wanted patches: those of the release to return to, or else the inventory's."""
        if self.release_to_restore:
            return self.patcher.restoring(self.release_to_restore.sets)
        return Selection.load(self.settings.read(Selected).selection or {})

    def secrets(self) -> list[str]:
        """Return the secrets in the settings, and those of the container if this step has already inspected it."""
        given = self.settings.read(ServiceSettings)
        env = {**given.env, **given.service_env}
        secrets = [given.api_key, *super().secrets(), *redact.secrets_in(env)]
        with contextlib.suppress(Failure, OSError):
            secrets += redact.secrets_in(env={}, command=words(given.service_command, "service_command"))
            if "_named_place" in vars(self):  # vars() has a cached property once it was read
                secrets += [self.declared.key(), *redact.secrets_in(self.declared.env, self.declared.server_command)]
        return [secret for secret in secrets if secret]

    def secret_variables(self) -> list[str]:
        """Return the names of the server's variables whose values contain a secret that the controller has named."""
        given = self.settings.read(ServiceSettings)
        secrets = super().secrets()
        env = {**given.env, **given.service_env}
        return [name for name, value in env.items() if any(secret in str(value) for secret in secrets)]
