"""A server in a container: the site's own, which is patched in place, or one of ours from a baked image."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import Mapping, Sequence

from ..._base.errors import Refusal
from ..._base.names import RUNTIME, checked_name
from ..._base.procs import Process
from ..._base.settings import Settings
from ..._patching.patcher import Patcher, Plan
from ..._probing.verdicts import Runtime
from ..._serving.command import is_vllm
from ..._serving.launch import IMAGE, WHOLE, Launch
from ..._serving.service import RunningRecord, Service
from ..._serving.settings import Trust, text, words
from ..place import Place
from . import boot, launches, trial
from .engine import Engine, labels
from .launches import ContainerSettings
from .machines import Container, Image
from .managers import LAUNCH_LABEL, ContainerRef, holds
from .patcher import Baked, InPlace
from .runtime import Inside, Mounted
from .service import ContainerService

# VLLM's timeouts for one step of its engine. At their defaults, a long prefill exceeds them and ends the engine.
_STEP_LIMITS = ("VLLM_ENGINE_ITERATION_TIMEOUT_S", "VLLM_RPC_TIMEOUT")


class InContainer(Place):
    """The site's own container, which is patched in place.

    `kept` is a launch to work on in place of the one that the settings declare, such as an earlier release's.
    """

    is_a_container = True

    def __init__(self, settings: Settings, folder: Path, kept: Launch | None = None) -> None:
        self.all_settings = settings
        self.state_folder = folder
        self.where = settings.read(ContainerSettings)
        self.kept = kept
        self.name = checked_name("container", self.where.container)
        self.engine = Engine(words(self.where.container_engine, "container_engine"))
        super().__init__(settings, folder / "containers" / self.name)

    @property
    def wanted(self) -> Launch:
        """The launch to work on."""
        return self.kept or self.declared

    @cached_property
    def machine(self) -> Container:
        """The container that the launch ran in, if that still exists, or else the one named by bi100_container."""
        where = self.wanted.container
        record = self.engine.inspect("container", where["id"]) if "id" in where else {}
        if not record:
            record = self.engine.require("container", self.name)
        return Container(self.engine, record, self.settings.python, self.store)

    def launch(self, patch_env: Mapping[str, str], binds: int | None = None) -> Launch:
        if self.where.container_image:
            image = self.engine.inspect("image", self.where.container_image)
            return launches.from_image(self.settings, self.where, image, patch_env, binds)
        container = self.engine.require("container", self.name)
        return launches.in_place(self.settings, self.name, container, self.server_store, patch_env, binds)

    def shares_network(self) -> bool:
        if self.where.container_image:
            return self.where.container_network == "host"
        return bool(self.engine.require("container", self.name)["HostConfig"]["NetworkMode"] == "host")

    def _entrypoint_launch(self) -> Launch:
        """Return the launch of the server that the container's own command starts."""
        return launches.whole(self.settings, self.name, self.engine.require("container", self.name), self.server_store)

    def restored(self, kept: Launch) -> Launch:
        """Return an earlier release's launch, or the present container's if the release's own container is gone.

        With bi100_container_image, a release whose container is gone is refused.
        """
        gone = kept.manager == WHOLE and not self.engine.inspect("container", kept.container["id"])
        if gone and self.where.container_image:
            raise Refusal(f"The container that served then, {kept.container['id'][:12]}, has been removed.")
        return self._entrypoint_launch() if gone else kept

    def of(self, launch: Launch) -> Place:
        kind = FromImage if launch.manager == IMAGE else InContainer
        return kind(self.all_settings, self.state_folder, launch)

    def as_it_runs(self) -> Launch | None:
        if not self.where.container_image:
            return None
        container = self.engine.inspect("container", self.name)
        if not container:
            return None
        recorded = RunningRecord.read(self.server_store).launch
        if recorded and recorded.identity() == labels(container).get(LAUNCH_LABEL):
            return recorded
        return self._entrypoint_launch()

    def patcher(self) -> Patcher:
        return InPlace(self.machine, self.store.folder, self.wanted.interpreter(self.settings.python))

    def runtime(self) -> Runtime:
        if self.where.container_image and not self.machine.writable(f"{RUNTIME}/verdicts"):
            # We are only rolling back from an image to the site's container, which is read-only. It needs no files of
            # ours, so the folder stays on the host.
            return Mounted(self.store.folder / "runtime")
        return Inside(self.store.folder / "runtime", self.machine)

    def _step_limits(self) -> dict[str, str]:
        """Return the values of `_STEP_LIMITS` in bi100_env, without those that the container's options set."""
        options = " ".join(self.wanted.container.get("options", ()))
        given = {name: self.settings.env.get(name) for name in _STEP_LIMITS if name not in options}
        return {name: text(value) for name, value in given.items() if value is not None}

    def throwaway(self) -> Image:
        return self.machine.throwaway()

    def service(self, launch: Launch) -> Service:
        runtime = self.store.folder / "runtime"
        in_place = not self.where.container_image
        ref = ContainerRef(self.engine, self.name, runtime, lambda: self.machine, in_place, self._step_limits())
        # The manager `container` is only our guess, unless the inventory chose it or names an image to replace the
        # site's container with.
        guessed = self.settings.service_manager != WHOLE and not self.where.container_image
        trust = self.all_settings.read(Trust)
        return ContainerService(ref, self.server_store, launch, self.settings.service_address, trust, guessed)

    def install_ids(self, plan: Plan) -> list[str]:
        # Inodes can't serve as ids here, because all containers of one image show the same inodes.
        return [str(self.store.folder)]

    def runs_from(self, process: Process, plan: Plan) -> bool:
        patched_in_place = self.wanted.manager != IMAGE
        return patched_in_place and holds(self.machine.record, process)

    def notes(self) -> list[str]:
        """Return what the operator should know about the limits of patching this container in place."""
        notes = [
            f"Patches in the container {self.name} are not durable: recreating it loses them, until the next run. "
            "bake.yml makes an image that keeps them."
        ]
        if self.wanted.manager == WHOLE and (self.settings.service_command or self.settings.service_env):
            notes.append(
                f"The container {self.name} starts its server itself, without bi100_service_command and "
                "bi100_service_env. To change those, set bi100_container_image."
            )
        unset = [name for name in _STEP_LIMITS if name not in self.wanted.env]
        if self.wanted.manager == WHOLE and is_vllm(self.wanted.command) and unset:
            notes.append(
                f"The container {self.name} doesn't set {' or '.join(unset)}, so a long prefill may end vLLM's engine. "
                "Only recreating it, or bi100_container_image, can change that."
            )
        return notes


def _check_volumes_exist(options: Sequence[str]) -> None:
    """Refuse a volume whose host folder is missing. Docker would create it, and start the server without its model."""
    for option in options:
        if option.startswith("--volume=/") and ":" in option:
            source = option[len("--volume=") :].partition(":")[0]
            if not os.path.exists(source):
                raise Refusal(f"bi100_container_volumes names {source}, which this host doesn't have.")


class FromImage(InContainer):
    """A container that we create from a baked image."""

    @cached_property
    def machine(self) -> Image:  # type: ignore[override]
        where = self.wanted.container
        image = self.engine.require("image", where["image"])
        _check_volumes_exist(where["options"])
        name = image["RepoTags"][0] if image["RepoTags"] else where["image"]
        title = f"The image {name}"
        return Image(self.engine, image, title, self.settings.python, launches.offline(where["options"]))

    def patcher(self) -> Patcher:
        return Baked(self.machine, self.store.folder, self.wanted.interpreter(self.settings.python))

    def runtime(self) -> Runtime:
        return Mounted(self.store.folder / "runtime")

    def notes(self) -> list[str]:
        notes = [f"{self.machine.title} has the patches that it was baked with, whatever the inventory selects."]
        if self.engine.is_podman and not boot.possible():
            notes.append(f"Without root and systemd, nothing starts podman's container {self.name} after a reboot.")
        return notes

    def check_may_replace(self, wanted: Launch) -> None:
        server = self.service(wanted).listener()
        trial.check(self.machine, wanted, server, goes_back=bool(self.kept), drop=self.where.container_drop)
