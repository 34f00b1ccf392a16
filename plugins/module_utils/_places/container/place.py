"""A node whose engine is in a container: which container or image a step works on, and how."""

from __future__ import annotations

import os
from functools import cached_property
from typing import Any, Mapping

from ..._base.errors import Refusal
from ..._base.names import checked_name
from ..._patching.patcher import Patcher
from ..._serving import launch
from ..._serving.launch import IMAGE, WHOLE, Launch
from ..._steps.node import Node
from . import launches
from .engine import Engine, Inspection, labels
from .machines import Container, Image
from .patcher import Baked, InPlace

LAUNCH_LABEL = "bi100.fleet.launch"


class Contained:
    def __init__(self, node: Node) -> None:
        self.node, self.settings = node, node.settings
        self.name = checked_name("container", node.settings["container"])
        self.engine = Engine(launch.words(node.settings, "container_engine"))

    def container(self) -> Inspection:
        """The one that has the name now, or nothing."""
        return self.engine.inspect("container", self.name)

    def _whole(self) -> Launch:
        container = self.engine.require("container", self.name)
        return launches.whole(self.settings, container, self.node.server_store.load("stopped"))

    def declared(self, patch_env: Mapping[str, str]) -> Launch:
        if self.settings["container_image"]:
            image = self.engine.inspect("image", self.settings["container_image"])
            return launches.from_image(self.settings, image, patch_env)
        container = self.engine.require("container", self.name)
        return launches.in_place(self.settings, container, self.node.server_store.load("stopped"), patch_env)

    def restored(self, kept: Launch) -> Launch:
        """A kept launch, unless it is that of a container which has been recreated since."""
        gone = kept.manager == WHOLE and not self.engine.inspect("container", kept.container["id"])
        if gone and self.settings["container_image"]:
            raise Refusal(f"The container that served then, {kept.container['id'][:12]}, has been removed.")
        return self._whole() if gone else kept

    def running(self) -> Launch | None:
        """The launch of the container that has the name, where the inventory may name another image."""
        if not (self.settings["container_image"] and self.container()):
            return None
        recorded = self.node.server_store.load("running").get("launch")
        ours = recorded and Launch(**recorded).identity() == labels(self.container()).get(LAUNCH_LABEL)
        return Launch(**recorded) if recorded and ours else self._whole()

    @cached_property
    def _wanted(self) -> Launch:
        return self.node.kept or self.node.declared

    @cached_property
    def machine(self) -> Image:
        where, python = self._wanted.container, self.settings["python"]
        if self._wanted.manager == IMAGE:
            image = self.engine.require("image", where["image"])
            _check_volumes(where)
            title = f"The image {next(iter(image['RepoTags'] or ()), where['image'])}"
            return Image(self.engine, image, title, python, where["options"])
        found = "id" in where and self.engine.inspect("container", where["id"])
        return Container(self.engine, found or self.engine.require("container", self.name), python, self.node.store)

    def patcher(self) -> Patcher:
        interpreter, folder = self._wanted.interpreter(self.settings["python"]), self.node.store.folder
        if isinstance(self.machine, Container):
            return InPlace(self.machine, folder, interpreter)
        return Baked(self.machine, folder, interpreter)

    def notes(self) -> list[str]:
        if self._wanted.manager == IMAGE:
            return [f"{self.machine.title} has the patches that it was baked with, whatever the inventory selects."]
        notes = [
            f"Patches in the container {self.name} are not durable: recreating it loses them, until the next run. "
            "bake.yml makes an image that keeps them."
        ]
        if self._wanted.manager == WHOLE and (self.settings["service_command"] or self.settings["service_env"]):
            notes.append(
                f"The container {self.name} starts its server itself, without bi100_service_command and "
                "bi100_service_env. To change those, set bi100_container_image."
            )
        return notes


def _check_volumes(where: Mapping[str, Any]) -> None:
    """Docker would make the missing folder, and start the server without its model."""
    for option in where["options"]:
        source = option[len("--volume=") :].partition(":")[0]
        if option.startswith("--volume=/") and ":" in option and not os.path.exists(source):
            raise Refusal(f"bi100_container_volumes names {source}, which this host doesn't have.")
