"""Check, before any drain, that a server which should require an API key will still require one after the change."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator

from .._base.errors import Refusal
from .._gate.checks.access import ALLOW
from .._gate.records import GateSettings
from .._serving.command import inner, option, serves_sglang
from .._serving.launch import KEY, WHOLE, Launch
from .._serving.releases import Release
from .._serving.service import Running
from . import baselines
from .node import Node


@dataclass(frozen=True)
class Prospect:
    """What is known of a node's API key before and after the planned change."""

    key_is_set: bool = False
    had_key: bool = False  # the running server requires a key, or the last good release did
    gets_key: bool = False  # the new server will require a key, as far as we know
    stays_open: bool = False  # the running server needs no key, and would be restarted with the same launch
    restarts: bool = True
    goes_back: bool = False  # the node returns to an earlier release


def objections(prospect: Prospect) -> Iterator[str]:
    """Yield each reason why the server would answer without an API key although it should require one."""
    if prospect.key_is_set and prospect.stays_open and not prospect.goes_back:
        yield (
            "An API key is set, but the server answers without it, and a restart wouldn't change that. Have the "
            "container, script or unit that starts it pass the key on, or give the engine's own command in "
            "bi100_service_command, with bi100_container_image for a container."
        )
    if prospect.gets_key or not prospect.restarts:
        return
    if prospect.goes_back and (prospect.key_is_set or prospect.had_key):
        yield "The release that it would start answers without an API key. site.yml starts one with bi100_api_key."
    elif prospect.had_key:
        yield "The server wants an API key, and the new one would have none. Set bi100_api_key."


def key_is_set(node: Node) -> bool:
    """Return whether the inventory gives a key, or the release that the node returns to had one."""
    return bool(node.declared.key() or (node.release_to_restore and wanted_key(node.release_to_restore)))


def wanted_key(release: Release | None) -> bool:
    """Return whether a release's server required an API key.

    The gate's observation decides. If the gate never checked, the answer is inferred from the release's launch.
    """
    observed = baselines.of(release).wants_key
    if observed is not None:
        return observed
    return bool(release and release.launch and _reads_its_key(release.launch))


def _reads_its_key(launch: Launch) -> bool:
    """Return whether a launch gives its server a key in a way that the engine reads."""
    command = inner(launch.server_command)
    if serves_sglang(command) and not (launch.key_python or option(command, "--config")):
        return bool(option(command, "--api-key"))
    return bool(launch.key())


def check(node: Node, running: Running, healthy: bool, restarts: bool) -> None:
    """Refuse a plan whose server would be open without an API key, or would not accept our key."""
    launch = node.launch
    if restarts and not node.release_to_restore:
        if launch.manager != WHOLE:
            _check_no_other_keys(node)
        elif healthy:
            node.service.client.json("/v1/models")  # raises if our key is wrong; a restart keeps the container's key
    if node.settings.read(GateSettings).allow_open:
        return
    wants_key = healthy and node.service.client.wants_key()
    same_start = launch.manager == WHOLE or bool(running.launch and running.launch.matches(launch))
    prospect = Prospect(
        key_is_set=key_is_set(node),
        had_key=wants_key or wanted_key(node.releases.last_good),
        gets_key=wanted_key(node.release_to_restore) if node.release_to_restore else bool(launch.key()),
        stays_open=healthy and not wants_key and same_start,
        restarts=restarts,
        goes_back=bool(node.release_to_restore),
    )
    if objection := next(objections(prospect), None):
        raise Refusal(f"{objection} {ALLOW}")


def _check_no_other_keys(node: Node) -> None:
    """Refuse a command or config file whose own API keys would take the place of bi100_api_key."""
    key = node.launch.env.get(KEY)
    invocation = node.invocation
    if not (key and invocation and node.answer.own_keys):
        return
    configs = node.place.machine.read(invocation.config_files()).values()
    in_command = any(key in (word, word.partition("=")[2]) for word in invocation.words)
    in_config = any(key.encode() in file.data for file in configs if file)
    if not (in_command or in_config):
        raise Refusal(
            "This vLLM prefers the API keys in its command or --config file, and bi100_api_key is none of them. "
            "Remove them there, or add it to them."
        )
