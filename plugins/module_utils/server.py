"""A node's server, seen together with the files that it should run."""

from __future__ import annotations

from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from . import launch, model
from .flags import Flags
from .launch import Launch
from .machine import account
from .node import Node
from .patcher import KEEP, Plan, Selection
from .runtime import Runtime
from .service import Running, Service
from .store import fingerprint

DISPATCH = "prefill_dispatch"  # the patch that leaves evidence of the prefill path
UNSETTLED = "unsettled"  # in place of a generation, where the files aren't those that were committed


class Server:
    """By default with the set that the node stores, which is the wanted one once the patches are applied."""

    def __init__(self, node: Node, selection: Selection = KEEP) -> None:
        self.node, self.selection, self.settings = node, selection, node.settings
        self.store = node.server_store
        self.runtime = Runtime(node.store.folder / "runtime")

    @cached_property
    def plan(self) -> Plan:
        return self.node.patcher.plan(self.selection, force=self.selection is KEEP or self.settings["force"])

    @cached_property
    def launch(self) -> Launch:
        if self.node.release:
            kept = self.node.release["launch"]
            return Launch(**kept) if kept else replace(self.node.declared, manager="none")
        patches = self.plan.active()
        wanted = launch.declared(self.settings, {k: v for patch in patches for k, v in patch.environment.items()})
        no_server = wanted.manager == "process" and not wanted.command and not any(p.package == "vllm" for p in patches)
        return replace(wanted, manager="none") if no_server else wanted

    @property
    def managed(self) -> bool:
        return self.launch.manager != "none"

    @cached_property
    def service(self) -> Service:
        return self.service_for(self.launch)

    def service_for(self, wanted: Launch) -> Service:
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
            [self.plan.generation, asdict(self.launch), self.settings["probe_risky_kernels"], self.settings["model"]]
        )

    def needs_probe(self) -> bool:
        stale = self.settings["probe_again"] or self.store.load("probe").get("key") != self.probe_key()
        return bool(self.checks()) and not self.node.release and stale

    def prepare_runtime(self) -> None:
        user = account(self.launch.user)
        self.runtime.prepare(user.pw_uid, user.pw_gid)
