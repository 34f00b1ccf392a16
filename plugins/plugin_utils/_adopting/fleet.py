"""Turn the discovered servers into an inventory's hosts and variables. Nothing here touches a disk."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ...module_utils._base.found import OF_A_SERVER, DiscoveredServer
from .._inputs.specs import DEFAULTS, PREFIX

ENV = "bi100_env"
MORE_ENV = "bi100_service_env"
CONTAINER = "bi100_container"
COMMAND = "bi100_service_command"
PORT = "bi100_service_port"
Variables = Mapping[str, Any]


@dataclass(frozen=True)
class Template:
    """A Jinja template for Ansible to evaluate. Plain strings are written so that Ansible leaves them literal."""

    text: str


@dataclass(frozen=True)
class Source:
    """A host of the inventory that discover.yml was run with, and the servers that were found on it."""

    name: str
    variables: Variables
    servers: Sequence[DiscoveredServer] = ()
    trouble: str = ""  # why it couldn't be read


@dataclass(frozen=True)
class InventoryHost:
    """A host of the inventory that is being written."""

    name: str
    variables: Variables
    notes: Sequence[str] = ()
    edits: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the files that were edited by hand, by package
    # Notes on the machine's servers that weren't adopted. They are apart from `notes`, so that the summary doesn't
    # repeat them for every server of the machine.
    machine_notes: Sequence[str] = ()


@dataclass(frozen=True)
class Secret:
    """A secret value that the user must put in a vault."""

    variable: str  # its name in the vault
    origin: str  # the variable or flag that holds it now
    hosts: Sequence[str]


@dataclass(frozen=True)
class Inventory:
    """The inventory to write, and what to tell the user about it."""

    everywhere: Variables  # the variables of the group `all`
    shared: Variables  # the variables of the group `inference`
    servers: Sequence[InventoryHost]
    others: Sequence[InventoryHost]  # the given hosts whose name no server has taken
    secrets: Sequence[Secret]
    troubles: Sequence[str]  # problems that the user must resolve
    remarks: Sequence[str]  # on servers that were left out, where the user needn't act


def adopt(sources: Sequence[Source]) -> Inventory:
    """Return the inventory for the servers that were found, with what most of them share in the group's variables."""
    servers_by_host = _servers_by_host(sources)
    servers: list[InventoryHost] = []
    others: list[InventoryHost] = []
    troubles = []
    remarks = []
    for source in sources:
        adopted = [server for server in servers_by_host[source.name] if not server.left_out]
        left_out = [server for server in servers_by_host[source.name] if server.left_out]
        notes = [f"Left out. {server.left_out}" for server in left_out]
        troubles += [f"{source.name}: {server.left_out}" for server in left_out if server.needs_a_person]
        remarks += [f"{source.name}: {server.left_out}" for server in left_out if not server.needs_a_person]
        if source.trouble:
            notes.append(f"Not read. {source.trouble}")
            troubles.append(f"{source.name}: {source.trouble}")
        for server in adopted:
            taken = {host.name for host in servers} | {other.name for other in sources if other is not source}
            host = _host(source, server, _free_name(source, server, adopted, taken))
            servers.append(replace(host, machine_notes=notes))
        if source.name not in (host.name for host in servers):  # keep the host, which may control the balancer
            connection = {name: value for name, value in source.variables.items() if not name.startswith(PREFIX)}
            why_no_server = notes or ["No server of its own."]
            others.append(InventoryHost(source.name, connection, () if adopted else why_no_server))
    hosts, secrets = _move_secrets_to_vault([*servers, *others])
    everywhere = _common_connection([host.variables for host in hosts])
    hosts = [_without_shared(host, everywhere) for host in hosts]
    shared, servers = _split_off_shared(hosts[: len(servers)])
    return Inventory(everywhere, shared, servers, hosts[len(servers) :], secrets, troubles, remarks)


def _servers_by_host(sources: Sequence[Source]) -> dict[str, list[DiscoveredServer]]:
    """Return each host's servers, sorted by port.

    Several hosts may see the same server process, which is then assigned to only one. A host that can adopt it is
    preferred, and then a host whose settings name its port or container.
    """

    def preference(sighting: tuple[str, DiscoveredServer]) -> tuple[bool, bool]:
        _, server = sighting
        return bool(server.left_out), not server.claimed

    sightings = [(source.name, server) for source in sources for server in source.servers]
    best: dict[str, tuple[str, DiscoveredServer]] = {}
    for name, server in sorted(sightings, key=preference):
        best.setdefault(server.process, (name, server))
    by_port = sorted(best.values(), key=lambda sighting: sighting[1].port)
    return {source.name: [server for name, server in by_port if name == source.name] for source in sources}


def _free_name(source: Source, server: DiscoveredServer, all_here: Sequence[DiscoveredServer], taken: set[str]) -> str:
    """Return the server's name in the inventory, which is the first candidate that isn't `taken`.

    The first choice is the name under which the collection started the server, since its state is stored under that
    name. Next is the host's name, if this is the host's only server or the one that its settings name. Last is
    HOST-PORT, with a number added if necessary.
    """
    takes_hosts_name = server.claimed or len(all_here) == 1
    wanted = [server.name, source.name if takes_hosts_name else "", f"{source.name}-{server.port}"]
    numbered = (f"{source.name}-{server.port}-{number}" for number in range(2, len(taken) + 3))
    return next(name for name in (*wanted, *numbered) if name and name not in taken)


def _host(source: Source, server: DiscoveredServer, name: str) -> InventoryHost:
    """Return the inventory's host for a server: its machine's variables, and the settings that were found."""
    overridden = () if server.as_declared else [PREFIX + setting for setting in OF_A_SERVER]
    variables = {key: value for key, value in source.variables.items() if key not in overridden}
    variables |= {PREFIX + key: value for key, value in server.settings.items()}
    notes = list(server.notes)
    if name != source.name:
        variables = {"ansible_host": source.name, **variables}
        if variables.pop(f"{PREFIX}haproxy_server", None) or f"{PREFIX}haproxy_socket" in variables:
            notes.append(f"Unless HAProxy knows it as {name}, set bi100_haproxy_server.")
    if server.name not in ("", name):
        notes.append(f"Its state is kept as {server.name}, which is taken. Rename its folder in `servers` to {name}.")
    if COMMAND in variables and not server.as_declared:
        variables[COMMAND] = _with_port_template(variables[COMMAND], str(server.port))
    return InventoryHost(name, variables, notes, server.edits)


def _with_port_template(command: Sequence[Any], port: str) -> list[Any]:
    """Return the command with a template in place of its port, so that servers can share it."""

    def word(before: Any, given: Any) -> Any:
        if given == f"--port={port}" or (before, given) == ("--port", port):
            return Template(f"{given.removesuffix(port)}{{{{ {PORT} }}}}")
        return given

    return [word(before, given) for before, given in zip(["", *command], command, strict=False)]


def _replace_secrets(value: Any, change: Callable[..., Any]) -> Any:
    """Return the value with each secret's placeholder, at any depth, replaced by `change(name, digest)`.

    A node never sends a secret itself. It sends a mapping of the secret's name and a salted digest of its value.
    """
    if isinstance(value, list):
        return [_replace_secrets(item, change) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"secret", "digest"}:
        return change(value["secret"], value["digest"])
    return {key: _replace_secrets(item, change) for key, item in value.items()}


def _move_secrets_to_vault(hosts: Sequence[InventoryHost]) -> tuple[list[InventoryHost], list[Secret]]:
    """Return the hosts with a reference to a vault variable in place of each secret, and those variables.

    Each distinct value of a secret gets its own variable. The most common value gets the shortest name, such as
    `vault_api_key`, and the others get a host's name appended.
    """
    users: dict[tuple[str, str], list[str]] = {}  # by a secret's origin and digest, the hosts that have it

    def note_user(host_name: str, origin: str, digest: str) -> None:
        users.setdefault((origin, digest), []).append(host_name)

    for host in hosts:
        _replace_secrets(host.variables, partial(note_user, host.name))  # only to fill `users`
    secrets: dict[tuple[str, str], Secret] = {}
    for origin, digest in sorted(users, key=lambda key: -len(users[key])):
        names = users[origin, digest]
        plain = "api_key" if origin == "VLLM_API_KEY" else origin.lstrip("-").removeprefix(PREFIX)
        choices = (plain, f"{plain}_{names[0]}", f"{plain}_{names[0]}_{len(secrets)}")
        variables = [re.sub(r"[^a-z0-9]", "_", f"vault_{choice}".lower()) for choice in choices]
        taken = {secret.variable for secret in secrets.values()}
        variable = next(variable for variable in variables if variable not in taken)
        secrets[origin, digest] = Secret(variable, origin, list(dict.fromkeys(names)))

    def reference(origin: str, digest: str) -> Template:
        return Template(f"{{{{ {secrets[origin, digest].variable} }}}}")

    return [replace(host, variables=_replace_secrets(host.variables, reference)) for host in hosts], list(
        secrets.values()
    )


def _names(of_hosts: Iterable[Variables]) -> list[str]:
    """Return the name of every variable that any host has, once."""
    return list(dict.fromkeys(name for variables in of_hosts for name in variables))


def _common_connection(of_hosts: Sequence[Variables]) -> dict[str, Any]:
    """Return the variables that have the same value on all hosts, except `bi100_` settings and `ansible_host`."""
    if not of_hosts:
        return {}
    common = {}
    for name, value in of_hosts[0].items():
        if name.startswith(PREFIX) or name == "ansible_host":
            continue
        if all(variables.get(name) == value for variables in of_hosts):
            common[name] = value
    return common


def _most_common_values(of_hosts: Sequence[Variables]) -> dict[str, Any]:
    """Return each variable's most common value.

    A variable is left out unless more hosts have that value than lack the variable. It is also left out if there are
    several hosts and no two agree.
    """
    usual = {}
    for name in _names(of_hosts):
        values = [variables[name] for variables in of_hosts if name in variables]
        by_repr = {repr(value): value for value in values}  # lists and mappings can't be counted as they are
        commonest, count = Counter(map(repr, values)).most_common(1)[0]
        hosts_without = len(of_hosts) - len(values)
        if count > hosts_without and (count > 1 or len(of_hosts) == 1):
            usual[name] = by_repr[commonest]
    return usual


def _without_shared(host: InventoryHost, shared: Variables) -> InventoryHost:
    """Return the host with only those variables that differ from the shared ones."""
    own = {name: value for name, value in host.variables.items() if name not in shared or shared[name] != value}
    return replace(host, variables=own)


def _split_off_shared(hosts: Sequence[InventoryHost]) -> tuple[dict[str, Any], list[InventoryHost]]:
    """Move the servers' most common variables to the group. Return those, and the hosts with their remaining ones.

    A host that lacked a variable which the group now has is given its default explicitly, so that it doesn't inherit
    the group's value. The common environment variables become the group's bi100_env, and each host's bi100_service_env
    keeps only its differences from that.
    """
    # Two kinds of host can't share an environment: those with a container, where bi100_env doesn't apply, and those
    # that keep a bi100_env from the given inventory.
    sharing_env = [host.name for host in hosts if host.variables.keys() & {CONTAINER, ENV, MORE_ENV} == {MORE_ENV}]
    usual_env = _most_common_values([host.variables[MORE_ENV] for host in hosts if host.name in sharing_env])
    env = dict(sorted(usual_env.items()))
    of_hosts = []
    for host in hosts:
        variables = dict(host.variables)
        more_env = variables.pop(MORE_ENV, {})
        if host.name in sharing_env:
            with_unset = {**dict.fromkeys(env), **more_env}  # None takes a shared variable away
            more_env = {name: value for name, value in with_unset.items() if env.get(name) != value}
            variables[ENV] = env
        if more_env:
            variables[MORE_ENV] = dict(sorted(more_env.items()))
        of_hosts.append(variables)
    shared = {}
    for name, value in _most_common_values(of_hosts).items():
        # A connection variable has no default with which a host could unset it, so it is shared only if every host has
        # it.
        can_be_shared = name in DEFAULTS or all(name in variables for variables in of_hosts)
        if can_be_shared and name != "ansible_host":
            shared[name] = value
    if sharing_env:
        shared[ENV] = env
    rest = []
    for host, variables in zip(hosts, of_hosts, strict=True):
        unused = {ENV} if CONTAINER in variables else set()
        defaults = {name: DEFAULTS[name] for name in shared if name not in variables and name not in unused}
        rest.append(_without_shared(replace(host, variables={**variables, **defaults}), shared))
    return shared, rest
