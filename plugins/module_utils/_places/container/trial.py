"""Have the engine describe the container that would replace another, and hold the two against each other."""

from __future__ import annotations

import os
import re
from typing import Collection, Mapping, Sequence

from ..._base.errors import Refusal
from ..._base.procs import Process
from ..._serving.launch import Launch
from . import replacing
from .engine import Engine, Inspection, labels
from .machines import Image
from .managers import LAUNCH_LABEL, creation
from .replacing import Comparison, Side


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


def _plain(engine: Engine, image: str) -> Inspection:
    return _described(engine, [image, "true"])


def _set_aside(engine: Engine, name: str) -> Inspection:
    """Return the site's own container that we last took the name from, if it is still there."""
    for each in engine.call("ps", "--all", "--format={{.Names}}").split():
        if re.fullmatch(rf"{re.escape(name)}-[0-9a-f]{{12}}", each):
            found = engine.inspect("container", each)
            if found and each.endswith(found["Id"][:12]):
                return found
    return {}


def _user_of(server: Process | None) -> str:
    """Return its user and group as its container numbers them, or nothing for root."""
    if not server:
        return ""
    user, group = (_inside(server, kind) for kind in ("uid", "gid"))
    return f"{user}:{group}" if user else ""


def _inside(process: Process, kind: str) -> int:
    outside = int(next(iter(process.status(kind.title())), 0))
    for line in process.read(f"{kind}_map").splitlines():
        first, start, count = map(int, line.split())
        if start <= outside < start + count:
            return first + outside - start
    return 0


def check(machine: Image, wanted: Launch, server: Process | None, goes_back: bool, drop: Collection[str]) -> None:
    """Refuse a launch that is more open than the container that has the name, or than the site's own before that.

    One that `goes_back` to a release undoes the inventory's changes, so only the site's own container counts.
    """
    engine, name = machine.engine, wanted.container["name"]
    present = engine.inspect("container", name)
    olds = []
    if present and LAUNCH_LABEL not in labels(present):
        replacing.check_unsupervised(present)
        olds.append((name, present, True))
    else:
        if original := _set_aside(engine, name):
            olds.append((f"your own container, now set aside as {original['Name'].lstrip('/')}", original, False))
        if present and labels(present)[LAUNCH_LABEL] != wanted.identity() and not goes_back:
            olds.append((name, present, False))
    if not olds:
        return
    new = Side(_described(engine, *creation(machine, wanted)), _plain(engine, machine.id))
    for title, old, taken_over in olds:
        image = old["Image"] if engine.inspect("image", old["Image"]) else machine.id
        served_as = _user_of(server) if old is present else ""
        comparison = Comparison(Side(old, _plain(engine, image)), new, wanted, taken_over, served_as)
        replacing.check(title, comparison.objections(), drop)
