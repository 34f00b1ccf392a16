"""Where a server runs. The steps act through this, and never ask which kind they have."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Mapping

from .._base.machine import Machine
from .._base.procs import Process
from .._base.settings import RunContext, Settings
from .._base.store import Store
from .._patching.patcher import Patcher, Plan
from .._serving.launch import Launch
from .._serving.settings import ServiceSettings
from . import server_folder

if TYPE_CHECKING:
    from .._probing.verdicts import Runtime
    from .._serving.service import Service


class Place(ABC):
    is_a_container = False

    def __init__(self, settings: Settings, folder: Path) -> None:
        self.settings = settings.read(ServiceSettings)
        self.store = Store(folder)
        self.call = settings.read(RunContext)

    @cached_property
    def server_store(self) -> Store:
        """This server's own part of the state. Servers that share an install share only its manifest."""
        return server_folder.locate(self.store.folder / "servers", self.call, self.settings, self.is_a_container)

    @cached_property
    def declared(self) -> Launch:
        """The launch that the settings give, without the patches' variables.

        It needs no plan, so a server can be found and stopped whatever state its files are in.
        """
        return self.launch({})

    @property
    def probe_store(self) -> Store:
        """Where a probe notes the kernel that it is trying, and a wedged card. It must outlast a reboot."""
        return self.server_store

    @property
    @abstractmethod
    def machine(self) -> Machine:
        """What reads and writes the server's files, and runs programs beside it."""

    @abstractmethod
    def launch(self, patch_env: Mapping[str, str], binds: int | None = None) -> Launch:
        """Return the launch as the settings have it. `binds` is the server's own port, where the engine has said it."""

    @abstractmethod
    def patcher(self) -> Patcher:
        """Return the patcher of the server's installs."""

    @abstractmethod
    def throwaway(self) -> Machine:
        """Return a twin of `machine`, whose programs can write none of its files and signal none of its processes."""

    @abstractmethod
    def runtime(self) -> Runtime:
        """Return the folder in which the server finds verdicts and leaves evidence."""

    @abstractmethod
    def service(self, launch: Launch) -> Service:
        """Return what starts, finds and stops the server of this launch."""

    @abstractmethod
    def install_ids(self, plan: Plan) -> list[str]:
        """Return an id for each install, which is equal for two hosts of one machine that patch the same files."""

    @abstractmethod
    def runs_from(self, process: Process, plan: Plan) -> bool:
        """Return whether another server's process imports the files that the plan is about."""

    def shares_network(self) -> bool:
        """Return whether the address and the port that the server binds are the host's."""
        return True

    def restored(self, kept: Launch) -> Launch:
        """Return the launch that starts an earlier release today."""
        return kept

    def of(self, launch: Launch) -> Place:
        """Return the place where such a launch runs."""
        return self

    def as_it_runs(self) -> Launch | None:
        """Return the present launch, where that may be in another place than the settings name."""
        return None

    def check_may_replace(self, wanted: Launch) -> None:  # noqa: B027
        """Refuse a launch that would be more open than what runs here now, or lose something of it."""

    def notes(self) -> list[str]:
        """Return what the plan should tell the user about this place."""
        return []
