"""A container's server as a `Launch`: found in the container, or declared by the settings."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from typing import Any, Mapping, Sequence

from ..._base import procs
from ..._base.errors import Refusal
from ..._base.store import Store
from ..._serving import launch
from ..._serving.command import DEFAULT_PORT, inner, names_engine, position
from ..._serving.command import port as named_port
from ..._serving.launch import IMAGE, WHOLE, Launch, split_key, with_key, without_key
from ..._serving.settings import ServiceSettings, words
from .engine import Inspection, environment, is_running, published

_OURS = r"-[dp].*|--(detach|entrypoint|name|net|network|publish|restart|rm)(=.*)?"


@dataclass(frozen=True)
class ContainerSettings:
    container: str
    container_engine: object
    container_image: str | None
    container_cards: str
    container_card_ids: Sequence[str]
    container_volumes: Sequence[str]
    container_network: str
    container_ports: Sequence[str]
    container_options: object
    container_drop: Sequence[str]


def _runs(found: Inspection) -> list[str]:
    if "Path" in found:
        return [found["Path"], *found["Args"]]
    config = found.get("Config", {})
    return [*(config.get("Entrypoint") or ()), *(config.get("Cmd") or ())]


def own_command(found: Inspection) -> list[str]:
    """What a container or an image runs, looking through a shell's `-c`."""
    return inner(_runs(found))


def _as_started(container: Inspection) -> dict[str, Any]:
    """The live server's command, environment and folder, which an entrypoint script may have set. Else nothing."""
    first = procs.find(container["State"]["Pid"]) if is_running(container) else None
    for process in sorted(procs.family([first]) if first else (), key=lambda each: (each.start, each.pid)):
        command, env = process.command(), process.environment()
        if env and names_engine(command) and os.path.basename(command[0]).startswith("python"):
            named = {name: value for name, value in env.items() if name.isidentifier()}
            return {"command": command, "env": named, "dir": process.directory()}
    return {}


def _port(settings: ServiceSettings, binds: int, container: Inspection) -> int:
    outer = [port for port, each in published(container).items() if each == binds]
    return int(settings.service_port or next(iter(outer), binds))


def from_settings(
    settings: ServiceSettings, name: str, found: Inspection, patch_env: Mapping[str, str] | None = None
) -> Launch:
    """The container's own environment takes the place of bi100_env, and its own folder that of the default."""
    given = launch.declared(replace(settings, env={}), patch_env)
    folder = given.dir if given.dir != "/" else found.get("Config", {}).get("WorkingDir") or "/"
    return replace(given, dir=folder, container={"name": name})


def whole(
    settings: ServiceSettings, name: str, container: Inspection, store: Store, binds: int | None = None
) -> Launch:
    """The server is the container's own command. The store remembers this launch from its last stop."""
    given, remembered = from_settings(settings, name, container), store.load("stopped")
    configured: dict[str, Any] = {
        "command": own_command(container),
        "env": {**environment(container), **given.env},
        "dir": given.dir,
    }
    same = remembered.get("container", {}).get("id") == container["Id"]
    seen = _as_started(container) or (remembered if same else configured)
    found = without_key(seen["command"], seen["env"])
    if settings.api_key:  # we can't give it to the container, but it is the only key that we try
        found["command"] = split_key(found["command"])[0]
        found["env"][launch.KEY] = settings.api_key
    restart = container["HostConfig"]["RestartPolicy"]["Name"]
    where = {**given.container, "id": container["Id"], "restart": restart}
    port = _port(settings, binds or named_port(found["command"]) or DEFAULT_PORT, container)
    return Launch(WHOLE, **found, dir=seen["dir"], user=given.user, port=port, container=where)


def in_place(
    settings: ServiceSettings,
    name: str,
    container: Inspection,
    store: Store,
    patch_env: Mapping[str, str],
    binds: int | None,
) -> Launch:
    given = from_settings(settings, name, container, patch_env)
    if given.manager.startswith("systemd"):
        raise Refusal(
            "A container's server can't have the manager systemd. Leave bi100_service_manager out, or reach a "
            "container that runs systemd as a host."
        )
    own_server = not given.command or names_engine(own_command(container))
    if given.manager == WHOLE or (given.manager == "process" and own_server):
        return whole(settings, name, container, store, binds)
    return replace(given, port=_port(settings, binds or named_port(given.command) or DEFAULT_PORT, container))


def offline(options: Sequence[str]) -> list[str]:
    """Without those that need a network, which a throwaway container lacks."""
    rest = list(options)
    for name in ("--network-alias", "--net-alias", "--ip", "--ip6", "--mac-address"):
        while found := position(rest, name):
            del rest[found[0]]
    return rest


def _cards(way: str, cards: Sequence[str]) -> list[str]:
    return {
        "privileged": ["--privileged", "--volume=/dev:/dev"],
        "runtime": ["--runtime=iluvatar", f"--env=IX_VISIBLE_DEVICES={','.join(cards)}"],
        "cdi": [f"--device=iluvatar.com/gpu={card}" for card in cards],
        "none": [],
    }[way]


def from_image(
    settings: ServiceSettings,
    where: ContainerSettings,
    image: Inspection,
    patch_env: Mapping[str, str],
    binds: int | None,
) -> Launch:
    """`image` is empty where it is missing, which must not keep its container from being stopped."""
    given = from_settings(settings, where.container, image, patch_env)
    if given.key() and not given.command:
        keyed = with_key(_runs(image), given.env, settings.python)
        if keyed != {"command": _runs(image), "env": given.env}:  # the variable alone wouldn't decide
            given = replace(given, **keyed)
    extra = words(where.container_options, "container_options")
    if given.manager not in ("process", WHOLE):
        raise Refusal(f"With bi100_container_image, leave out bi100_service_manager, which is {given.manager}.")
    for word in (word for word in extra if re.fullmatch(_OURS, word)):
        raise Refusal(f"bi100_container_options has {word}, which other settings decide. See docs/containers.md.")
    if not any(word.partition("=")[0] in ("--ipc", "--shm-size") for word in extra):
        extra = ["--ipc=host", *extra]  # ranks talk through shared memory, of which a container has 64 MiB
    way, cards = where.container_cards, where.container_card_ids
    if way == "privileged" and cards != ["all"]:
        raise Refusal("A privileged container gets every card. For bi100_container_card_ids, choose runtime or cdi.")
    command = without_key(given.command or own_command(image), {})["command"]
    binds = binds or named_port(command) or DEFAULT_PORT
    port, network = settings.service_port or binds, where.container_network
    ports = where.container_ports or [f"{port}:{binds}"]
    made = {
        **given.container,
        "image": image.get("Id", where.container_image),
        "command": command,
        "options": [*_cards(way, cards), *(f"--volume={each}" for each in where.container_volumes), *extra],
        "network": [f"--network={network}", *(f"--publish={each}" for each in ports if network != "host")],
    }
    return replace(given, manager=IMAGE, port=port, container=made)
