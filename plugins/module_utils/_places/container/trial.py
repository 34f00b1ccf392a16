"""Check a replacement container before a rollout: create it without starting it, and compare it with the old one."""

from __future__ import annotations

import os
import re
from typing import Collection, Mapping, NamedTuple, Sequence

from ..._base.errors import Refusal
from ..._base.procs import Process
from ..._serving.launch import Launch
from . import replacing
from .engine import Engine, Inspection, labels
from .machines import Image
from .managers import LAUNCH_LABEL, creation
from .replacing import Replacement, Side


def _inspect_trial_container(engine: Engine, words: Sequence[str], env: Mapping[str, str] | None = None) -> Inspection:
    """Create a container with these arguments, and return its `inspect` record. It is removed without being started."""
    name = f"bi100-{os.urandom(8).hex()}"
    try:
        done = engine.attempt("create", f"--name={name}", *words, env=env)
        if done.returncode:
            raise Refusal(f"{engine.failure('create', done)} Check the settings that begin with bi100_container_.")
        return engine.require("container", name)
    finally:
        engine.attempt("rm", "--volumes", name)


def _without_options(engine: Engine, image: str) -> Inspection:
    """Return the record of a container that is made from the image with no option at all."""
    return _inspect_trial_container(engine, [image, "true"])


def _find_set_aside(engine: Engine, name: str) -> Inspection:
    """Return the record of the site's own container, which we renamed to free `name`. It is empty if that is gone."""
    for candidate in engine.call("ps", "--all", "--format={{.Names}}").split():
        if re.fullmatch(rf"{re.escape(name)}-[0-9a-f]{{12}}", candidate):
            container = engine.inspect("container", candidate)
            # The name of the site's container ends with its id. The names of ours end with their launch's identity.
            if container and candidate.endswith(container["Id"][:12]):
                return container
    return {}


def _user_of(server: Process | None) -> str:
    """Return the server's `uid:gid` as seen inside its container, or "" for root or for no server."""
    if not server:
        return ""
    user = _id_in_container(server, "uid")
    group = _id_in_container(server, "gid")
    return f"{user}:{group}" if user else ""


def _id_in_container(process: Process, kind: str) -> int:
    """Return the process's `uid` or `gid` as its own user namespace numbers it."""
    on_host = int(next(iter(process.status(kind.title())), 0))
    for line in process.read(f"{kind}_map").splitlines():
        first_inside, first_on_host, count = map(int, line.split())
        if first_on_host <= on_host < first_on_host + count:
            return first_inside + on_host - first_on_host
    return 0


class _Predecessor(NamedTuple):
    """An earlier container with which the new one is compared."""

    title: str
    container: Inspection
    taken_over: bool  # it is the site's own, and still has its name


def _predecessors(engine: Engine, present: Inspection, wanted: Launch, goes_back: bool) -> list[_Predecessor]:
    """Return the containers to compare the new one with. `present` is the one that has the container's name now."""
    name = wanted.container["name"]
    if present and LAUNCH_LABEL not in labels(present):
        replacing.check_unsupervised(present)
        return [_Predecessor(name, present, taken_over=True)]
    predecessors = []
    if original := _find_set_aside(engine, name):
        title = f"your own container, now set aside as {original['Name'].lstrip('/')}"
        predecessors.append(_Predecessor(title, original, taken_over=False))
    if present and labels(present)[LAUNCH_LABEL] != wanted.identity() and not goes_back:
        predecessors.append(_Predecessor(name, present, taken_over=False))
    return predecessors


def check(machine: Image, wanted: Launch, server: Process | None, goes_back: bool, drop: Collection[str]) -> None:
    """Refuse a launch whose container would be less restricted than an earlier one, or lack one of its settings.

    The earlier ones are the present container, and the site's own if we have set that aside. `goes_back` is true for a
    return to an earlier release. That is meant to undo the inventory's changes, so it is compared only with the site's
    own container. `drop` names the differences that the user accepts.
    """
    engine = machine.engine
    present = engine.inspect("container", wanted.container["name"])
    predecessors = _predecessors(engine, present, wanted, goes_back)
    if not predecessors:
        return
    words, env = creation(machine, wanted)
    new = Side(_inspect_trial_container(engine, words, env), _without_options(engine, machine.id))
    for title, old, taken_over in predecessors:
        image = old["Image"] if engine.inspect("image", old["Image"]) else machine.id
        served_as = _user_of(server) if old is present else ""
        replacement = Replacement(Side(old, _without_options(engine, image)), new, wanted, taken_over, served_as)
        replacing.check(title, replacement.objections(), drop)
