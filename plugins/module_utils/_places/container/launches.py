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

# Options that bi100_container_options may not have.
_DECIDED_ELSEWHERE = r"-[dp].*|--(detach|entrypoint|name|net|network|publish|restart|rm)(=.*)?"


@dataclass(frozen=True)
class ContainerSettings:
    """The settings that name the container, and say how to create one from an image."""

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


def _configured_command(record: Inspection) -> list[str]:
    """Return the command that a container or an image starts with: its entrypoint, and the arguments."""
    if "Path" in record:
        return [record["Path"], *record["Args"]]
    config = record.get("Config", {})
    return [*(config.get("Entrypoint") or ()), *(config.get("Cmd") or ())]


def own_command(record: Inspection) -> list[str]:
    """Return the command of a container or an image. For `sh -c '...'`, return the words inside the quotes."""
    return inner(_configured_command(record))


def _live_command(container: Inspection) -> dict[str, Any]:
    """Return the live server's command, environment and folder, which an entrypoint script may have set.

    The result is empty where no server runs.
    """
    first = procs.find(container["State"]["Pid"]) if is_running(container) else None
    if not first:
        return {}
    oldest_first = sorted(procs.family([first]), key=lambda process: (process.start, process.pid))
    for process in oldest_first:
        command = process.command()
        env = process.environment()
        if env and names_engine(command) and os.path.basename(command[0]).startswith("python"):
            variables = {name: value for name, value in env.items() if name.isidentifier()}
            return {"command": command, "env": variables, "dir": process.directory()}
    return {}


def _host_port(settings: ServiceSettings, binds: int, container: Inspection) -> int:
    """Return the host's port for a server that binds the port `binds` inside the container."""
    outer_ports = [outer for outer, inner_port in published(container).items() if inner_port == binds]
    return int(settings.service_port or next(iter(outer_ports), binds))


def from_settings(
    settings: ServiceSettings, name: str, record: Inspection, patch_env: Mapping[str, str] | None = None
) -> Launch:
    """Return the declared launch, for the container of this name.

    bi100_env is left out, since the container has its own environment. If the settings leave the working directory at
    `/`, the container's own is used.
    """
    given = launch.declared(replace(settings, env={}), patch_env)
    folder = given.dir
    if folder == "/":
        folder = record.get("Config", {}).get("WorkingDir") or "/"
    return replace(given, dir=folder, container={"name": name})


def whole(
    settings: ServiceSettings, name: str, container: Inspection, store: Store, binds: int | None = None
) -> Launch:
    """Return the launch of a server that is the container's own command.

    The command, environment and directory come from the running server. If none runs, they come from what we stored
    when we last stopped this container, or else from the container's `inspect` record.
    """
    given = from_settings(settings, name, container)
    remembered = store.load("stopped")
    configured: dict[str, Any] = {
        "command": own_command(container),
        "env": {**environment(container), **given.env},
        "dir": given.dir,
    }
    remembers_this_container = remembered.get("container", {}).get("id") == container["Id"]
    source = _live_command(container)
    if not source:
        source = remembered if remembers_this_container else configured
    command_and_env = without_key(source["command"], source["env"])
    # We can't change the key of an existing container. But if bi100_api_key is set, our requests use only that key, and
    # none that the container's command has.
    if settings.api_key:
        command_and_env["command"] = split_key(command_and_env["command"])[0]
        command_and_env["env"][launch.KEY] = settings.api_key
    restart = container["HostConfig"]["RestartPolicy"]["Name"]
    where = {**given.container, "id": container["Id"], "restart": restart}
    port = _host_port(settings, binds or named_port(command_and_env["command"]) or DEFAULT_PORT, container)
    return Launch(WHOLE, **command_and_env, dir=source["dir"], user=given.user, port=port, container=where)


def in_place(
    settings: ServiceSettings,
    name: str,
    container: Inspection,
    store: Store,
    patch_env: Mapping[str, str],
    binds: int | None,
) -> Launch:
    """Return the launch of a server in the site's own container."""
    given = from_settings(settings, name, container, patch_env)
    if given.manager.startswith("systemd"):
        raise Refusal(
            "A container's server can't have the manager systemd. Leave bi100_service_manager out, or reach a "
            "container that runs systemd as a host."
        )
    starts_its_own_server = not given.command or names_engine(own_command(container))
    if given.manager == WHOLE or (given.manager == "process" and starts_its_own_server):
        return whole(settings, name, container, store, binds)
    return replace(given, port=_host_port(settings, binds or named_port(given.command) or DEFAULT_PORT, container))


def offline(options: Sequence[str]) -> list[str]:
    """Return the options without those that need a network, which a throwaway container lacks."""
    rest = list(options)
    for name in ("--network-alias", "--net-alias", "--ip", "--ip6", "--mac-address"):
        while match := position(rest, name):
            its_words, _ = match
            del rest[its_words]
    return rest


def _card_options(way: str, cards: Sequence[str]) -> list[str]:
    """Return the options that give a container these cards, in the way that bi100_container_cards names."""
    return {
        "privileged": ["--privileged", "--volume=/dev:/dev"],
        "runtime": ["--runtime=iluvatar", f"--env=IX_VISIBLE_DEVICES={','.join(cards)}"],
        "cdi": [f"--device=iluvatar.com/gpu={card}" for card in cards],
        "none": [],
    }[way]


def _extra_options(options: list[str]) -> list[str]:
    """Return bi100_container_options with a default for shared memory. Refuse an option in `_DECIDED_ELSEWHERE`."""
    for word in options:
        if re.fullmatch(_DECIDED_ELSEWHERE, word):
            raise Refusal(f"bi100_container_options has {word}, which other settings decide. See docs/containers.md.")
    if any(word.partition("=")[0] in ("--ipc", "--shm-size") for word in options):
        return options
    # Ranks communicate through shared memory, and by default a container has only 64 MiB of that.
    return ["--ipc=host", *options]


def _network_options(where: ContainerSettings, port: int, binds: int) -> list[str]:
    options = [f"--network={where.container_network}"]
    if where.container_network != "host":
        options += [f"--publish={binding}" for binding in where.container_ports or [f"{port}:{binds}"]]
    return options


def from_image(
    settings: ServiceSettings,
    where: ContainerSettings,
    image: Inspection,
    patch_env: Mapping[str, str],
    binds: int | None,
) -> Launch:
    """Return the launch of a container that we create from a baked image.

    `image` is the image's `inspect` record, or empty if the image is missing. That is no error here, because a
    container must still be stoppable after its image has gone.
    """
    given = from_settings(settings, where.container, image, patch_env)
    if given.key() and not given.command:
        keyed = with_key(_configured_command(image), given.env, settings.python)
        # The image's own command is replaced only if the key's variable isn't enough: the command has an --api-key of
        # its own, or it runs SGLang, which doesn't read the variable.
        if keyed != {"command": _configured_command(image), "env": given.env}:
            given = replace(given, **keyed)
    given_options = words(where.container_options, "container_options")
    if given.manager not in ("process", WHOLE):
        raise Refusal(f"With bi100_container_image, leave out bi100_service_manager, which is {given.manager}.")
    extra_options = _extra_options(given_options)
    if where.container_cards == "privileged" and where.container_card_ids != ["all"]:
        raise Refusal("A privileged container gets every card. For bi100_container_card_ids, choose runtime or cdi.")
    command = without_key(given.command or own_command(image), env={})["command"]
    binds = binds or named_port(command) or DEFAULT_PORT
    port = settings.service_port or binds
    card_options = _card_options(where.container_cards, where.container_card_ids)
    volume_options = [f"--volume={volume}" for volume in where.container_volumes]
    container = {
        **given.container,
        "image": image.get("Id", where.container_image),
        "command": command,
        "options": [*card_options, *volume_options, *extra_options],
        "network": _network_options(where, port, binds),
    }
    return replace(given, manager=IMAGE, port=port, container=container)
