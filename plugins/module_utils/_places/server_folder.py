"""Find a server's own folder in the state, also after its host was renamed in the inventory.

A folder is never moved, since a running server and its systemd unit refer to its path. Instead, `name.json` in the
folder records the host's present name.
"""

from __future__ import annotations

from pathlib import Path
from urllib.parse import quote, unquote

from .._base.errors import Refusal
from .._base.settings import RunContext
from .._base.store import Store
from .._base.vocabulary import ErrorCode
from .._serving import command
from .._serving.launch import Launch, split_key
from .._serving.releases import Releases
from .._serving.settings import ServiceSettings, words


def locate(servers: Path, call: RunContext, settings: ServiceSettings, in_container: bool) -> Store:
    """Return the state folder of this host's server. It may not exist yet.

    The first choice is the folder that records this host's name. The second is one that holds the same server, and
    whose host is no longer in the inventory. The last is a new folder, which is refused if a renamed host's folder has
    that path.
    """
    usual = Store(servers / quote(call.name, safe=""))
    if usual.folder.exists() and host_of(usual) == call.name:
        return usual
    for store in _stores(servers):
        if host_of(store) == call.name:
            return store
    for store in orphans(servers, call):
        if _is_the_same_server(store, settings, in_container):
            return store
    if usual.folder.exists():
        raise Refusal(
            f"The state in {usual.folder} is that of {host_of(usual)}, which once had this host's name. "
            "Give this host another name.",
            code=ErrorCode.RENAMED,
        )
    return usual


def orphans(servers: Path, call: RunContext) -> list[Store]:
    """Return the folders of hosts that the inventory no longer has."""
    return [store for store in _stores(servers) if call.fleet and host_of(store) not in call.fleet]


def _stores(servers: Path) -> list[Store]:
    return [Store(folder) for folder in sorted(servers.glob("*")) if folder.is_dir()]


def host_of(store: Store) -> str:
    """Return the inventory name of the host whose folder this is."""
    return str(store.load("name").get("host") or unquote(store.folder.name))


def claim(store: Store, host: str) -> None:
    """Record this host's name in the folder, so that later runs find the folder even if the server's port changes."""
    if host_of(store) != host:
        store.save("name", {"host": host}, 0o644)


def _is_the_same_server(store: Store, settings: ServiceSettings, in_container: bool) -> bool:
    """Return whether the folder's last launch is that of the server which the settings describe."""
    started = store.load("running").get("launch")
    last_good = Releases.read(store).last_good
    if started:
        launch = Launch.load(started)
    elif last_good and last_good.launch:
        launch = last_good.launch
    else:
        return False
    given_command = words(settings.service_command, "service_command")
    port = settings.service_port or command.port(given_command)
    if port:
        return launch.port == port
    if given_command:
        return list(launch.command) == split_key(given_command)[0]
    if launch.unit:
        return launch.unit in (settings.service_unit, f"{settings.service_unit}.service")
    if launch.start_command:
        return list(launch.start_command) == words(settings.service_start_command, "service_start_command")
    return in_container
