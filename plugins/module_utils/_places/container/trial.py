"""Have the engine describe the container that would replace another, and hold the two against each other."""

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


def _described(engine: Engine, words: Sequence[str], env: Mapping[str, str] | None = None) -> Inspection:
    """Create a container, which is never started, and return what `inspect` says of it."""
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
    return _described(engine, [image, "true"])


def _set_aside(engine: Engine, name: str) -> Inspection:
    """Return the site's own container that we last took the name from, if it is still there."""
    for candidate in engine.call("ps", "--all", "--format={{.Names}}").split():
        if re.fullmatch(rf"{re.escape(name)}-[0-9a-f]{{12}}", candidate):
            container = engine.inspect("container", candidate)
            if container and candidate.endswith(container["Id"][:12]):  # ours end with their launch's identity
                return container
    return {}


def _user_of(server: Process | None) -> str:
    """Return the server's user and group as its container numbers them, or nothing for root."""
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
    """A container that the new one is held against."""

    title: str
    container: Inspection
    taken_over: bool  # it is the site's own, and still has its name


def _predecessors(engine: Engine, present: Inspection, wanted: Launch, goes_back: bool) -> list[_Predecessor]:
    """Return the containers that the launch must be no more open than. `present` is the one that has the name."""
    name = wanted.container["name"]
    if present and LAUNCH_LABEL not in labels(present):
        replacing.check_unsupervised(present)
        return [_Predecessor(name, present, taken_over=True)]
    predecessors = []
    if original := _set_aside(engine, name):
        title = f"your own container, now set aside as {original['Name'].lstrip('/')}"
        predecessors.append(_Predecessor(title, original, taken_over=False))
    if present and labels(present)[LAUNCH_LABEL] != wanted.identity() and not goes_back:
        predecessors.append(_Predecessor(name, present, taken_over=False))
    return predecessors


def check(machine: Image, wanted: Launch, server: Process | None, goes_back: bool, drop: Collection[str]) -> None:
    """Refuse a launch that is more open than the container that has the name, or than the site's own before that.

    One that `goes_back` to a release undoes the inventory's changes, so only the site's own container counts.
    """
    engine = machine.engine
    present = engine.inspect("container", wanted.container["name"])
    predecessors = _predecessors(engine, present, wanted, goes_back)
    if not predecessors:
        return
    words, env = creation(machine, wanted)
    new = Side(_described(engine, words, env), _without_options(engine, machine.id))
    for title, old, taken_over in predecessors:
        image = old["Image"] if engine.inspect("image", old["Image"]) else machine.id
        served_as = _user_of(server) if old is present else ""
        replacement = Replacement(Side(old, _without_options(engine, image)), new, wanted, taken_over, served_as)
        replacing.check(title, replacement.objections(), drop)
