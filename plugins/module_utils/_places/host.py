"""A server that runs on the host itself. What patching doesn't need is imported where it is used, for speed."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Mapping

from .._base.machine import Machine
from .._base.procs import Process
from .._base.settings import Settings
from .._patching.patcher import Patcher, Plan
from .._serving.launch import Launch, declared
from .._serving.settings import Trust
from .imports import imports
from .place import Place

if TYPE_CHECKING:
    from .._probing.verdicts import Runtime
    from .._serving.managers.manager import Manager
    from .._serving.service import Service


class Host(Place):
    """The place of a server that is in no container, so its files and processes are the host's own."""

    machine = Machine()

    def __init__(self, settings: Settings, folder: Path) -> None:
        super().__init__(settings, folder)
        self.trust = settings.read(Trust)

    def launch(self, patch_env: Mapping[str, str], binds: int | None = None) -> Launch:
        return declared(self.settings, patch_env, binds)

    def restored(self, kept: Launch) -> Launch:
        from .._serving.inputs import with_old_config

        return with_old_config(self.machine, self.server_store, kept)

    def patcher(self) -> Patcher:
        interpreter = self.declared.interpreter(self.settings.python)
        return Patcher(self.machine, self.store, interpreter, str(self.store.folder / "runtime"))

    def throwaway(self) -> Machine:
        from .namespaces import Namespaces

        return Namespaces()

    def runtime(self) -> Runtime:
        from .._probing.verdicts import Runtime

        return Runtime(self.store.folder / "runtime")

    def service(self, launch: Launch) -> Service:
        """Return the service that runs this launch on the host, under the manager that the launch names."""
        from .._serving.managers.kinds import ON_A_HOST, named
        from .._serving.service import Service

        store = self.server_store

        def manager_of(launch: Launch) -> Manager:
            kind = named(launch.manager, ON_A_HOST)
            return kind(self.machine, launch, store.folder)

        return Service(manager_of, store, launch, self.settings.service_address, self.trust)

    def install_ids(self, plan: Plan) -> list[str]:
        return [tree.install.inode for tree in plan.trees]

    def runs_from(self, process: Process, plan: Plan) -> bool:
        return any(imports(process, tree.install) for tree in plan.trees)
