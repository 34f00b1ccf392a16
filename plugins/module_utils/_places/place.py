"""The interface to where a server runs. The steps use it, so they needn't tell a host from a container."""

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
    """Where a server runs. It gives access to the server's files, its stored state and its service."""

    is_a_container = False

    def __init__(self, settings: Settings, folder: Path) -> None:
        self.settings = settings.read(ServiceSettings)
        self.store = Store(folder)
        self.call = settings.read(RunContext)

    @cached_property
    def server_store(self) -> Store:
        """This server's own folder in the state. Servers that share an install share the manifest, but not this."""
        return server_folder.locate(self.store.folder / "servers", self.call, self.settings, self.is_a_container)

    @cached_property
    def declared(self) -> Launch:
        """The launch that the settings give, without the patches' variables.

        Making it needs no patching plan, so a server can be found and stopped whatever state its files are in.
        """
        return self.launch({})

    @property
    def probe_store(self) -> Store:
        """Where a probe records which kernel it is trying, and whether a card is wedged. It must survive a reboot."""
        return self.server_store

    @property
    @abstractmethod
    def machine(self) -> Machine:
        """What reads and writes the server's files, and runs programs beside it."""

    @abstractmethod
    def launch(self, patch_env: Mapping[str, str], binds: int | None = None) -> Launch:
        """Return the launch that the settings describe, with the variables `patch_env` that the patches need.

        `binds` is the port that the server itself binds, if the engine's parser has told us.
        """

    @abstractmethod
    def patcher(self) -> Patcher:
        """Return the patcher of the server's installs."""

    @abstractmethod
    def throwaway(self) -> Machine:
        """Return a copy of `machine`, whose programs can neither write the real files nor signal the real processes."""

    @abstractmethod
    def runtime(self) -> Runtime:
        """Return the folder in which the server reads kernels' verdicts, and records which kernels it has run."""

    @abstractmethod
    def service(self, launch: Launch) -> Service:
        """Return what starts, finds and stops the server of this launch."""

    @abstractmethod
    def install_ids(self, plan: Plan) -> list[str]:
        """Return an id for each install. Two inventory hosts on one machine get equal ids for a shared install."""

    @abstractmethod
    def runs_from(self, process: Process, plan: Plan) -> bool:
        """Return whether another server's process imports the files that the plan is about."""

    def shares_network(self) -> bool:
        """Return whether the address and the port that the server binds are the host's."""
        return True

    def restored(self, kept: Launch) -> Launch:
        """Return an earlier release's launch, adapted to later changes such as an edit to its config file."""
        return kept

    def of(self, launch: Launch) -> Place:
        """Return the place where such a launch runs."""
        return self

    def as_it_runs(self) -> Launch | None:
        """Return the current launch if that may run in another place than the settings name, and otherwise None.

        This happens when the settings name an image, while the site's own container or an older image still serves.
        """
        return None

    def check_may_replace(self, wanted: Launch) -> None:  # noqa: B027
        """Refuse a launch that is less restricted than the present container, or lacks one of its settings."""

    def notes(self) -> list[str]:
        """Return what the plan should tell the user about this place."""
        return []
