"""A server that runs on the host itself."""

from __future__ import annotations

from typing import Mapping

from .._base.machine import Machine
from .._patching.patcher import Patcher, Plan
from .._probing.verdicts import Runtime
from .._serving import inputs
from .._serving.launch import Launch, declared
from .._serving.managers import kinds
from .._serving.managers.manager import Manager
from .._serving.service import Service
from .place import Place


class Host(Place):
    machine = Machine()

    def launch(self, patch_env: Mapping[str, str], binds: int | None = None) -> Launch:
        return declared(self.settings, patch_env, binds)

    def restored(self, kept: Launch) -> Launch:
        return inputs.with_old_config(self.machine, self.server_store, kept)

    def patcher(self) -> Patcher:
        interpreter = self.declared.interpreter(self.settings.python)
        return Patcher(self.machine, self.store, interpreter, str(self.runtime().folder))

    def runtime(self) -> Runtime:
        return Runtime(self.store.folder / "runtime")

    def service(self, launch: Launch) -> Service:
        return Service(self._manager, self.server_store, launch, self.settings.service_address)

    def _manager(self, launch: Launch) -> Manager:
        return kinds.named(launch.manager, kinds.ON_A_HOST)(self.machine, launch, self.server_store.folder)

    def install_ids(self, plan: Plan) -> list[str]:
        return [each.install.inode for each in plan.trees]
