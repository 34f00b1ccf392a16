"""Describe each server on a machine as the settings that would run it. Reads only, and sends no request."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Mapping, Sequence

from .._base import procs, redact
from .._base.errors import Failure, Refusal
from .._base.found import DiscoveredServer
from .._base.procs import Process
from .._base.settings import Settings
from .._patching import capture
from .._patching.patcher import KEEP
from .._places.container.engine import Engine, Inspection
from .._serving import command, list_servers, ports, sglang_key
from .._serving.launch import KEY, split_key
from .._serving.managers.manager import as_started
from .._serving.settings import ServiceSettings, words
from . import starters
from .target import Target

_REACHED_BY_LOOPBACK = ("", "0.0.0.0", "::", "127.0.0.1")
_MIN_SECRET_LENGTH = 8  # a shorter secret may be in any word by chance


@dataclass(frozen=True)
class DiscoveryRequest:
    """What the action and the settings say about a discovery. `salt` is for the hashes that stand in for secrets."""

    salt: str
    blank: Mapping[str, Any]  # the default of each setting that describes a server
    container: str | None
    container_engine: object
    container_image: str | None
    capture_ignore: Sequence[str]


def discover(settings: Settings) -> dict[str, Any]:
    """Return a description of each server on this machine. One that can't be adopted has the reason in `left_out`."""
    if not procs.find(1):
        raise Refusal("This host hides other users' processes. Set ansible_become.")
    described = [_describe_or_explain(server, settings) for server in list_servers.servers()]
    owners = [owner for _, owner in described if owner]
    servers = []
    for server, owner in described:
        if owners.count(owner) > 1:
            reason = f"It shares {owner} with another server, so neither can be restarted alone. Give each its own."
            servers.append(DiscoveredServer(server.process, server.port, left_out=reason, needs_a_person=True))
        else:
            servers.append(server)
    return {"servers": [asdict(server) for server in servers]}


def _describe_or_explain(server: Process, settings: Settings) -> tuple[DiscoveredServer, str]:
    """Return the server's description or why it is left out, and the unit or container that stops with it."""
    undescribed = DiscoveredServer(f"{procs.boot_id()}/{server.own_pid()}/{server.start}")
    env = server.environment()

    def without(cause: str, needs_a_person: bool = True) -> tuple[DiscoveredServer, str]:
        """Return the result for a server that is left out for this cause."""
        reason = redact.text(f"Process {server.pid}: {cause}", redact.secrets_in(env, server.command()))
        return replace(undescribed, left_out=reason, needs_a_person=needs_a_person), ""

    try:
        if starters.is_contained(server) and ("kubepods" in server.read("cgroup") or "KUBERNETES_PORT" in env):
            return without("It runs in a Kubernetes pod. See docs/kubernetes.md.", needs_a_person=False)
        "".join([*server.command(), *env.values(), server.directory()]).encode()  # raises unless all are UTF-8
        return _describe(server, settings, undescribed)
    except PermissionError:
        return without(f"It belongs to user {server.status('Uid')[0]}, and can't be read. Set ansible_become.")
    except UnicodeEncodeError:
        return without("Its command, folder or environment is not UTF-8, which an inventory can't hold.")
    except (Failure, OSError) as error:
        return without(str(error))


def _describe(server: Process, settings: Settings, undescribed: DiscoveredServer) -> tuple[DiscoveredServer, str]:
    """Return the server with the settings that would run it, and the unit or container that stops with it.

    A server is `claimed` if it is the one that this inventory host's settings point to. It is `as_declared` if those
    settings also name start commands or an image; they are then kept, and no new settings are returned.
    """
    request = settings.read(DiscoveryRequest)
    declared = settings.read(ServiceSettings)
    python = _python(server)
    container: Inspection = {}
    given: dict[str, Any] = {"python": python}
    if starters.is_contained(server):
        named = words(request.container_engine, "container_engine")
        engines = [Engine(named)] if named else [Engine([name]) for name in ("docker", "podman") if shutil.which(name)]
        engine, container = starters.container_of(server, engines)
        if len(engines) > 1:
            given["container_engine"] = engine.name
    start = starters.in_a_container(server, python, container) if container else starters.on_the_host(server, python)
    start = starters.by_us(server, start)
    reach, notes = _address_settings(server, container)
    given.update({**start.settings, **reach})
    port = given["service_port"]
    declared_port = declared.service_port or command.port(words(declared.service_command, "service_command"))
    port_fits = declared_port == port or (bool(container) and declared_port is None)
    claimed = given.get("container") == request.container and port_fits
    as_declared = claimed and bool(declared.service_manager == "commands" or request.container_image)
    supervisor = "" if as_declared or start.owner or start.name else starters.supervisor(server)
    if supervisor:
        raise Refusal(
            f"It is run by {supervisor}, which would start it again. Give its host bi100_service_port={port}, and "
            "bi100_service_manager=commands with a start and a stop command."
        )
    engine_name = list_servers.engine_of(server.command())
    given.update(_key(server, given))
    if given.get("api_key") and command.option(given.get("service_command", ()), "--api-key"):
        notes.append(
            f"Its --api-key and {KEY} differ, and a rollout keeps only bi100_api_key. Give that the key which its "
            "clients use: vLLM 0.6.3 goes by the variable, and newer ones by the flag."
        )
    target = Target(settings if as_declared else settings.changed({**request.blank, **given}))
    edits, remarks = _hand_edits(target, request, engine_name)
    if start.name:
        given["service_env"] = _without_the_patches(target, given.get("service_env", {}))
    secrets = redact.secrets_in(server.environment(), server.command())
    start_notes = () if as_declared else start.notes
    described = replace(
        undescribed,
        port=port,
        settings={} if as_declared else hidden(given, secrets, request.salt),
        name=start.name,
        claimed=claimed or start.name == target.call.name,
        as_declared=as_declared,
        edits=edits,
        notes=[redact.text(note, secrets) for note in (*start_notes, *notes, *remarks)],
    )
    return described, start.owner


def _key(server: Process, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the changes to `given` that move the server's API key from its environment or command to `api_key`."""
    if "service_env" not in given:
        return {}
    env = dict(given["service_env"])
    key = env.pop(KEY, "")
    changes: dict[str, Any] = {}
    if command.serves_sglang(server.command()) and not sglang_key.handed_a_key(server.command()):
        # This SGLang ignores the key variable, so only its --api-key counts. Taking the variable's value would make a
        # rollout enforce a key that no client sends.
        key = split_key(server.command())[1]
        if "service_command" in given:
            changes["service_command"] = split_key(given["service_command"])[0]
    changes["service_env"] = env
    if key:
        changes["api_key"] = key
    return changes


def _python(server: Process) -> str:
    """Return the server's interpreter, by the name that it was started with.

    /proc/PID/exe is only the last resort, because it resolves a virtual environment's link to the base interpreter.
    """
    program = server.command()[0]
    path = server.environment().get("PATH", os.defpath)
    folders = [""] if "/" in program else path.split(":")
    for folder in folders:
        candidate = os.path.normpath(os.path.join(server.directory(), folder, program))
        if os.path.basename(candidate).startswith("python") and os.path.lexists(f"/proc/{server.pid}/root{candidate}"):
            return candidate
    return os.readlink(f"/proc/{server.pid}/exe")


def _http_port(server: Process) -> int:
    """Return the port on which the server serves HTTP.

    The process also listens on ports for its ranks, so its sockets don't tell. The port comes from the command, or else
    from the `--config` file, or else it is the engine's default.
    """
    given = as_started(server)["command"]
    port = command.port(given)
    config = command.option(given, "--config")
    if config and not port:
        text = Path(f"/proc/{server.pid}/root{os.path.join(server.directory(), config)}").read_bytes()
        without_comments = re.sub(rb"#.*", b"", text)
        if setting := re.search(rb"""\bport["']?\s*:\s*["']?(\d+)""", without_comments):
            port = int(setting[1])
    return port or command.default_port(given)


def _address_settings(server: Process, container: Inspection) -> tuple[dict[str, Any], list[str]]:
    """Return the settings for the port and the address at which its host reaches the server, and notes on them."""
    port = _http_port(server)
    # 0A is the kernel's code for a listening socket.
    bound = [entry.local[0] for entry in ports.sockets(port, f"/proc/{server.pid}/net") if entry.state == "0A"]
    notes = [] if bound else [f"It didn't listen on port {port} yet."]
    if command.option(server.command(), "--ssl-certfile"):
        notes.append("It speaks TLS, so it needs bi100_tls_ca.")
    address = "" if set(bound) & set(_REACHED_BY_LOOPBACK) else next(iter(bound), "")
    if container and server.network() != os.readlink("/proc/self/ns/net"):
        network = container["NetworkSettings"]
        published = (network.get("Ports") or {}).get(f"{port}/tcp")
        own_addresses = [entry["IPAddress"] for entry in (network.get("Networks") or {}).values() if entry["IPAddress"]]
        if published:
            port = int(published[0]["HostPort"])
            address = published[0]["HostIp"]
        elif own_addresses:
            address = own_addresses[0]
            notes.append("Its port isn't published, and the container's address may change at a restart.")
        else:
            raise Refusal(f"Its container publishes no port {port}, and has no address that the host can reach.")
    if address in _REACHED_BY_LOOPBACK:
        return {"service_port": port}, notes
    return {"service_port": port, "service_address": address}, notes


def _hand_edits(target: Target, request: DiscoveryRequest, package: str) -> tuple[dict[str, Sequence[str]], list[str]]:
    """Return the files that were edited by hand, by package, and a note if that can't be told."""
    try:
        edits = capture.hand_edits(target.patcher, package, package, request.capture_ignore)
    except (Failure, OSError) as error:
        return {}, [f"Its files couldn't be checked for hand edits: {error}"]
    of_the_engine = {package: edits["paths"]} if edits["paths"] else {}
    return {**of_the_engine, **edits["others"]}, []


def _without_the_patches(target: Target, env: Mapping[str, str]) -> Mapping[str, str]:
    """Return the variables without those that a patch brought, which must go when the patch does."""
    with contextlib.suppress(Failure, OSError):
        patches = target.patcher.plan(KEEP, force=True).active()
        brought = [variable for patch in patches for variable in patch.environment.items()]
        return {name: value for name, value in env.items() if (name, value) not in brought}
    return env


def hidden(settings: Mapping[str, Any], secrets: Sequence[str], salt: str) -> dict[str, Any]:
    """Return the settings with each secret replaced by its name and a salted hash.

    The controller can tell from the hashes which servers have the same secret.
    """

    def stand_in(name: str, value: str) -> dict[str, str]:
        return {"secret": name, "digest": hashlib.sha256(f"{salt}{value}".encode()).hexdigest()}

    def hide_text(name: str, value: str, held: Sequence[str]) -> Any:
        """Return a stand-in if the value has secrets of its own (`held`) or a known one, and else the value."""
        copied_in = any(secret in value for secret in secrets if len(secret) >= _MIN_SECRET_LENGTH)
        return stand_in(name, value) if held or copied_in else value

    def hide_command(name: str, given: Sequence[str]) -> list[Any]:
        """Replace the secret words of a command. Each stand-in is named after the most recent flag."""
        result = []
        for word, held in zip(given, redact.secrets_by_word(given)):
            flag, equals, value = word.partition("=")
            if redact.is_flag(flag):
                name = flag
            hidden_word = hide_text(name, word, held)
            if hidden_word != word and equals and name == flag:
                result += [flag, stand_in(name, value)]
            else:
                result.append(hidden_word)
        return result

    def hide_setting(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: hide_text(key, text, redact.secrets_in_value(key, text)) for key, text in value.items()}
        if name == "api_key":
            return stand_in(KEY, value)
        return hide_command(name, value) if isinstance(value, list) else value

    return {name: hide_setting(name, value) for name, value in settings.items()}
