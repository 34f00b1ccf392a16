"""From the servers that were found to an inventory's hosts and variables. Nothing here touches a disk."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...module_utils._base.found import OF_A_SERVER, Found
from .._inputs.specs import DEFAULTS, PREFIX

ENV, MORE_ENV, CONTAINER = "bi100_env", "bi100_service_env", "bi100_container"
COMMAND, PORT = "bi100_service_command", "bi100_service_port"
Variables = Mapping[str, Any]


@dataclass(frozen=True)
class Template:
    """Text for Ansible to fill in. All other text stays as it is."""

    text: str


@dataclass(frozen=True)
class Source:
    """A host of the inventory that Ansible was given."""

    name: str
    variables: Variables
    servers: Sequence[Found] = ()
    trouble: str = ""  # why it couldn't be read


@dataclass(frozen=True)
class Host:
    name: str
    variables: Variables
    notes: Sequence[str] = ()
    edits: Mapping[str, Sequence[str]] = field(default_factory=dict)
    machine_notes: Sequence[str] = ()  # on what wasn't adopted there, which the summary tells once for the machine


@dataclass(frozen=True)
class Secret:
    variable: str  # in the vault
    origin: str  # the variable or flag that holds it now
    hosts: Sequence[str]


@dataclass(frozen=True)
class Fleet:
    everywhere: Variables  # of the group `all`
    shared: Variables  # of the group `inference`
    servers: Sequence[Host]
    others: Sequence[Host]
    secrets: Sequence[Secret]
    troubles: Sequence[str]  # each needs a person
    remarks: Sequence[str]


def adopt(sources: Sequence[Source]) -> Fleet:
    owned = _owned(sources)
    servers: list[Host] = []
    others: list[Host] = []
    troubles, remarks = [], []
    for source in sources:
        adopted = [each for each in owned[source.name] if not each.left_out]
        left = [each for each in owned[source.name] if each.left_out]
        notes = [f"Left out. {each.left_out}" for each in left]
        troubles += [f"{source.name}: {each.left_out}" for each in left if each.needs_a_person]
        remarks += [f"{source.name}: {each.left_out}" for each in left if not each.needs_a_person]
        if source.trouble:
            notes.append(f"Not read. {source.trouble}")
            troubles.append(f"{source.name}: {source.trouble}")
        for server in adopted:
            taken = {*(host.name for host in servers), *(each.name for each in sources if each is not source)}
            host = _host(source, server, _name(source, server, adopted, taken))
            servers.append(replace(host, machine_notes=notes))
        if source.name not in (host.name for host in servers):  # it may drive the balancer
            connection = {name: value for name, value in source.variables.items() if not name.startswith(PREFIX)}
            others.append(Host(source.name, connection, () if adopted else notes or ["No server of its own."]))
    hosts, secrets = _vaulted([*servers, *others])
    everywhere = _common_connection([host.variables for host in hosts])
    hosts = [_beyond(host, everywhere) for host in hosts]
    shared, servers = _shared(hosts[: len(servers)])
    return Fleet(everywhere, shared, servers, hosts[len(servers) :], secrets, troubles, remarks)


def _owned(sources: Sequence[Source]) -> dict[str, list[Found]]:
    """A process that several hosts see goes to the one that can read it, and that names it."""
    sights = [(source.name, server) for source in sources for server in source.servers]
    best: dict[str, tuple[str, Found]] = {}
    for name, server in sorted(sights, key=lambda sight: (bool(sight[1].left_out), not sight[1].claimed)):
        best.setdefault(server.process, (name, server))
    kept = sorted(best.values(), key=lambda sight: sight[1].port)
    return {source.name: [server for name, server in kept if name == source.name] for source in sources}


def _name(source: Source, server: Found, all_here: Sequence[Found], taken: set[str]) -> str:
    """A node's state is kept under its name, so a server that has one keeps it."""
    own = server.claimed or len(all_here) == 1
    wanted = [server.name, source.name if own else "", f"{source.name}-{server.port}"]
    spare = (f"{source.name}-{server.port}-{number}" for number in range(2, len(taken) + 3))
    return next(name for name in (*wanted, *spare) if name and name not in taken)


def _host(source: Source, server: Found, name: str) -> Host:
    decided = () if server.as_declared else [PREFIX + each for each in OF_A_SERVER]
    variables = {key: value for key, value in source.variables.items() if key not in decided}
    variables |= {PREFIX + key: value for key, value in server.settings.items()}
    notes = list(server.notes)
    if name != source.name:
        variables = {"ansible_host": source.name, **variables}
        if variables.pop(f"{PREFIX}haproxy_server", None) or f"{PREFIX}haproxy_socket" in variables:
            notes.append(f"Unless HAProxy knows it as {name}, set bi100_haproxy_server.")
    if server.name not in ("", name):
        notes.append(f"Its state is kept as {server.name}, which is taken. Rename its folder in `servers` to {name}.")
    if COMMAND in variables and not server.as_declared:
        variables[COMMAND] = _on_any_port(variables[COMMAND], str(server.port))
    return Host(name, variables, notes, server.edits)


def _on_any_port(command: Sequence[Any], port: str) -> list[Any]:
    def word(before: Any, given: Any) -> Any:
        if given == f"--port={port}" or (before, given) == ("--port", port):
            return Template(f"{given.removesuffix(port)}{{{{ {PORT} }}}}")
        return given

    return [word(before, given) for before, given in zip(["", *command], command, strict=False)]


def _mapped(value: Any, change: Callable[..., Any]) -> Any:
    """With each secret's stand-in changed."""
    if isinstance(value, dict):
        secret = value.keys() == {"secret", "digest"}
        return change(value["secret"], value["digest"]) if secret else {k: _mapped(v, change) for k, v in value.items()}
    return [_mapped(each, change) for each in value] if isinstance(value, list) else value


def _vaulted(hosts: Sequence[Host]) -> tuple[list[Host], list[Secret]]:
    """One variable for each value. The most common value of a name gets the plain one."""
    users: dict[tuple[str, str], list[str]] = {}
    for host in hosts:
        _mapped(host.variables, lambda *key, name=host.name: users.setdefault(key, []).append(name))
    secrets: dict[tuple[str, str], Secret] = {}
    for key, names in sorted(users.items(), key=lambda each: -len(each[1])):
        plain = "api_key" if key[0] == "VLLM_API_KEY" else key[0].lstrip("-").removeprefix(PREFIX)
        choices = (plain, f"{plain}_{names[0]}", f"{plain}_{names[0]}_{len(secrets)}")
        variables = (re.sub(r"[^a-z0-9]", "_", f"vault_{each}".lower()) for each in choices)
        taken = {each.variable for each in secrets.values()}
        secrets[key] = Secret(next(each for each in variables if each not in taken), key[0], [*dict.fromkeys(names)])

    def reference(*key: str) -> Template:
        return Template(f"{{{{ {secrets[key[0], key[1]].variable} }}}}")

    return [replace(host, variables=_mapped(host.variables, reference)) for host in hosts], list(secrets.values())


def _names(given: Iterable[Variables]) -> list[str]:
    return [*dict.fromkeys(name for each in given for name in each)]


def _common_connection(given: Sequence[Variables]) -> dict[str, Any]:
    first = {name: value for each in given[:1] for name, value in each.items() if not name.startswith(PREFIX)}
    alike = (name for name, value in first.items() if all(each.get(name) == value for each in given))
    return {name: first[name] for name in alike if name != "ansible_host"}


def _usual(given: Sequence[Variables]) -> dict[str, Any]:
    """Each name's most common value, unless it is more common to have none, or no two agree."""
    usual = {}
    for name in _names(given):
        values = {repr(each[name]): each[name] for each in given if name in each}
        counts = Counter(repr(each[name]) for each in given if name in each)
        ((value, count),) = counts.most_common(1)
        if count > len(given) - counts.total() and (count > 1 or len(given) == 1):
            usual[name] = values[value]
    return usual


def _beyond(host: Host, shared: Variables) -> Host:
    own = {name: value for name, value in host.variables.items() if name not in shared or shared[name] != value}
    return replace(host, variables=own)


def _shared(hosts: Sequence[Host]) -> tuple[dict[str, Any], list[Host]]:
    """The group's variables, and the hosts with what is left. A host that lacks one of them gets its default."""
    # bi100_env counts only outside containers, and a host that keeps its settings has its own.
    split = [host.name for host in hosts if host.variables.keys() & {CONTAINER, ENV, MORE_ENV} == {MORE_ENV}]
    env = dict(sorted(_usual([host.variables[MORE_ENV] for host in hosts if host.name in split]).items()))
    given = []
    for host in hosts:
        variables = dict(host.variables)
        more = variables.pop(MORE_ENV, {})
        if host.name in split:
            more = {name: value for name, value in {**dict.fromkeys(env), **more}.items() if env.get(name) != value}
            variables[ENV] = env
        given.append({**variables, MORE_ENV: dict(sorted(more.items()))} if more else variables)
    # No value says that a connection's variable isn't set.
    shared = {k: v for k, v in _usual(given).items() if k in DEFAULTS or all(k in each for each in given)}
    shared = {k: v for k, v in shared.items() if k != "ansible_host"} | ({ENV: env} if split else {})
    rest = []
    for host, variables in zip(hosts, given, strict=True):
        unused = {ENV} if CONTAINER in variables else set()
        defaults = {name: DEFAULTS[name] for name in shared if name not in variables and name not in unused}
        rest.append(_beyond(replace(host, variables={**variables, **defaults}), shared))
    return shared, rest
