"""What one inventory host should run, and where. Each part is looked up when first needed.

The modules that only change files stop here, which spares them compiling the code that runs a server.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Mapping, Sequence

from .._base import redact
from .._base.errors import Failure
from .._base.names import UNINSTALL
from .._base.settings import Call, Settings
from .._base.store import Store
from .._patching.patcher import ZERO, Patcher, Selection
from .._places import choice
from .._places.place import Place
from .._serving.launch import Launch
from .._serving.releases import Release, Releases
from .._serving.settings import ServiceSettings, words


@dataclass(frozen=True)
class Sent:
    secrets: Sequence[str] = ()  # only the controller knows what came out of a vault


@dataclass(frozen=True)
class TargetSettings:
    force: bool
    rollback_to: str


@dataclass(frozen=True)
class Selected:
    selection: Mapping[str, Any] | None = None


@dataclass
class Target:
    """`target` is `inventory`, or a release to return to: `last_good`, or `rollback` for `bi100_rollback_to`."""

    settings: Settings
    target: str = "inventory"
    pinned: Launch | None = None  # takes the place of what the settings declare

    @property
    def call(self) -> Call:
        return self.settings.read(Call)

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
        rollback_to = ZERO if self.call.job == UNINSTALL else self.settings.read(TargetSettings).rollback_to
        return None if self.target == "inventory" else self.releases.target(self.target, rollback_to)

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

    def keep_answers(self) -> None:
        """Store what the engine has said during this step."""

    def secrets(self) -> list[str]:
        """Those of the settings, and a container's own where a step has looked at it."""
        given = self.settings.read(ServiceSettings)
        env = {**given.env, **given.service_env}
        found = [given.api_key, *self.settings.read(Sent).secrets, *redact.secrets_in(env)]
        with contextlib.suppress(Failure, OSError):
            found += redact.secrets_in({}, words(given.service_command, "service_command"))
            if "_named_place" in vars(self):
                found += [self.declared.key(), *redact.secrets_in(self.declared.env, self.declared.server_command)]
        return [each for each in found if each]

    def secret_variables(self) -> list[str]:
        """Return the names of the server's variables that hold what the controller knows to be secret."""
        given, secrets = self.settings.read(ServiceSettings), self.settings.read(Sent).secrets
        env = {**given.env, **given.service_env}
        return [name for name, value in env.items() if any(secret in str(value) for secret in secrets)]
