"""One inventory host: its place, the files that it should run, and its server. Each is looked up when first needed."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Mapping

from .._base import redact
from .._base.errors import Failure
from .._base.settings import Call, Settings
from .._base.store import Store
from .._patching.patcher import KEEP, Patcher, Plan, Selection
from .._places import choice
from .._places.place import Place
from .._probing.records import ProbeRecord, ProbeSettings
from .._probing.verdicts import Runtime
from .._serving import shapes
from .._serving.flags import Flags
from .._serving.launch import IMAGE, Launch
from .._serving.releases import Release, Releases
from .._serving.service import Running, Service
from .._serving.settings import ServiceSettings, words

DISPATCH = "prefill_dispatch"  # the patch that leaves evidence of the prefill path
UNSETTLED = "unsettled"  # in place of a generation, where the files aren't those that were committed


@dataclass(frozen=True)
class TargetSettings:
    force: bool
    rollback_to: str


@dataclass(frozen=True)
class Selected:
    selection: Mapping[str, Any] | None = None


@dataclass
class Node:
    """`target` is `inventory`, or a release to return to: `last_good`, or `rollback` for `bi100_rollback_to`."""

    settings: Settings
    target: str = "inventory"
    pinned: Launch | None = None  # takes the place of what the settings declare
    planning: bool = False  # work with the target's patches, and not with those that the node stores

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
        rollback_to = self.settings.read(TargetSettings).rollback_to
        return None if self.target == "inventory" else self.releases.target(self.target, rollback_to)

    @cached_property
    def kept(self) -> Launch | None:
        if self.pinned or not (self.release and self.release.launch):
            return self.pinned
        return self._named_place.restored(self.release.launch)

    @property
    def declared(self) -> Launch:
        return self.pinned or self._named_place.declared

    def as_it_runs(self) -> Node:
        """This node, but on the image of its present container, where the inventory may name another."""
        running = self._named_place.as_it_runs()
        return replace(self, pinned=running, planning=False) if running else self

    @cached_property
    def patcher(self) -> Patcher:
        return self.place.patcher()

    def selection(self) -> Selection:
        if self.release:
            return self.patcher.restoring(self.release.sets)
        return Selection.load(self.settings.read(Selected).selection or {})

    @cached_property
    def plan(self) -> Plan:
        if self.planning:
            return self.patcher.plan(self.selection(), self.settings.read(TargetSettings).force)
        return self.patcher.plan(KEEP, force=True)

    @property
    def on_disk(self) -> str:
        unsettled = self.plan.interrupted or any(each.edited or each.lost for each in self.plan.trees)
        return UNSETTLED if unsettled else self.plan.current

    def patch_env(self) -> dict[str, str]:
        return {name: value for patch in self.plan.active() for name, value in patch.environment.items()}

    def dispatches(self) -> bool:
        return any(patch.name == DISPATCH for patch in self.plan.active())

    def checks(self) -> dict[str, str]:
        return {patch.name: patch.check for patch in self.plan.active() if patch.check}

    @cached_property
    def launch(self) -> Launch:
        if self.release:
            return self.kept or replace(self.declared, manager="none")
        wanted = self.pinned or self.place.launch(self.patch_env())
        no_server = wanted.blank and not any(patch.package == "vllm" for patch in self.plan.active())
        return replace(wanted, manager="none") if no_server else wanted

    @cached_property
    def service(self) -> Service:
        return self.place.service(self.launch)

    def running(self) -> Running:
        return self.service.observe(self.on_disk, self.plan.committed)

    @cached_property
    def runtime(self) -> Runtime:
        return self.place.runtime()

    def flags(self) -> Flags:
        """The wanted command. Where the site's unit or script holds it, the one that ran last."""
        if self.launch.command:
            return Flags(self.launch.command)
        if self.launch.manager == IMAGE:
            return Flags(self.launch.container["command"])
        process = self.service.listener()
        return Flags(process.command() if process else self.store.load("seen").get("command", []))

    def shapes(self) -> dict[str, Any] | None:
        given = self.settings.read(ProbeSettings).model
        if not self.dispatches() or not (self.launch.managed or self.flags().command or given):
            return None
        flags = self.flags()
        return shapes.shapes(shapes.read_config(self.place.machine, self.launch, flags), flags, given)

    def probe_key(self) -> str:
        return self.settings.read(ProbeSettings).key(self.plan.generation, self.launch.identity())

    def needs_probe(self) -> bool:
        stale = self.settings.read(ProbeSettings).probe_again or ProbeRecord.read(self.store).key != self.probe_key()
        return bool(self.checks()) and not self.release and stale

    def secrets(self) -> list[str]:
        """Those of the settings, and a container's own where a step has looked at it."""
        given = self.settings.read(ServiceSettings)
        found = [given.api_key, *redact.secrets_in({**given.env, **given.service_env})]
        with contextlib.suppress(Failure, OSError):
            found.append(Flags(words(given.service_command, "service_command")).get("--api-key"))
            if "_named_place" in vars(self):
                found.append(self.declared.key())
        return [each for each in found if each]
