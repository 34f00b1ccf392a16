"""A node's server, seen together with the files that it should run."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

from .._base.store import fingerprint
from .._patching.patcher import KEEP, Plan, Selection
from .._probing.verdicts import Runtime
from .._serving import shapes as model
from .._serving.flags import Flags
from .._serving.launch import IMAGE, Launch
from .._serving.service import Running, Service
from .node import Node

DISPATCH = "prefill_dispatch"  # the patch that leaves evidence of the prefill path
UNSETTLED = "unsettled"  # in place of a generation, where the files aren't those that were committed


class Server:
    """By default with the set that the node stores, which is the wanted one once the patches are applied."""

    def __init__(self, node: Node, selection: Selection = KEEP) -> None:
        self.node, self.selection, self.settings = node, selection, node.settings
        self.store = node.server_store

    @cached_property
    def runtime(self) -> Runtime:
        folder = self.node.store.folder / "runtime"
        if not self.node.contained:
            return Runtime(folder)
        from .._places.container.runtime import runtime_of

        return runtime_of(self.node.contained.machine, folder)

    @cached_property
    def plan(self) -> Plan:
        return self.node.patcher.plan(self.selection, force=self.selection is KEEP or self.settings["force"])

    @cached_property
    def launch(self) -> Launch:
        if self.node.release:
            return self.node.kept or replace(self.node.declared, manager="none")
        patches, wanted = self.plan.active(), self.node.launch_with(self.patch_env())
        no_server = wanted.manager == "process" and not wanted.command and not any(p.package == "vllm" for p in patches)
        return replace(wanted, manager="none") if no_server else wanted

    def patch_env(self) -> dict[str, str]:
        return {name: value for patch in self.plan.active() for name, value in patch.environment.items()}

    @property
    def managed(self) -> bool:
        return self.launch.manager != "none"

    @cached_property
    def service(self) -> Service:
        return self.service_for(self.launch)

    def service_for(self, wanted: Launch) -> Service:
        if self.node.contained:
            from .._places.container.service import ContainerService

            return ContainerService(self.node.contained, self.store, wanted, self.settings["service_address"])
        return Service(self.node.machine, self.store, wanted, self.settings["service_address"])

    @property
    def on_disk(self) -> str:
        unsettled = self.plan.interrupted or any(each.edited or each.lost for each in self.plan.trees)
        return UNSETTLED if unsettled else self.plan.current

    def running(self) -> Running:
        return self.service.observe(self.on_disk, self.plan.committed)

    def dispatches(self) -> bool:
        return any(patch.name == DISPATCH for patch in self.plan.active())

    def checks(self) -> dict[str, str]:
        return {patch.name: patch.check for patch in self.plan.active() if patch.check}

    def flags(self) -> Flags:
        """The wanted command. Where the site's unit or script holds it, the one that ran last."""
        if self.launch.command:
            return Flags(self.launch.command)
        if self.launch.manager == IMAGE:
            return Flags(self.launch.container["command"])
        process = self.service.listener()
        return Flags(process.command() if process else self.store.load("seen").get("command", []))

    def shapes(self) -> dict[str, Any] | None:
        if not self.dispatches() or not (self.managed or self.flags().command or self.settings["model"]):
            return None
        flags = self.flags()
        return model.shapes(model.read_config(self.node.machine, self.launch, flags), flags, self.settings["model"])

    def probe_key(self) -> str:
        """Changes with whatever makes the last probe's results stale."""
        return fingerprint(
            [self.plan.generation, self.launch.identity(), self.settings["probe_risky_kernels"], self.settings["model"]]
        )

    def needs_probe(self) -> bool:
        stale = self.settings["probe_again"] or self.store.load("probe").get("key") != self.probe_key()
        return bool(self.checks()) and not self.node.release and stale

    def prepare_runtime(self) -> None:
        self.runtime.prepare(self.launch.user)
