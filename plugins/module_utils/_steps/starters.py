"""What started a running server, and so which settings would start it again. Reads only."""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence
from urllib.parse import unquote

from .._base import procs
from .._base.errors import Refusal
from .._base.machine import account
from .._base.procs import Process
from .._base.store import Store
from .._places.container.engine import Engine, Inspection, environment, labels
from .._places.container.managers import LAUNCH_LABEL, holds, runs_itself
from .._serving.command import script
from .._serving.differences import own_env
from .._serving.launch import MARKER, Launch
from .._serving.managers import systemd
from .._serving.managers.manager import as_started
from .._serving.service import RunningRecord

_SUPERVISORS = re.compile(r"supervisord|runsv|s6-supervise|supervise|circusd|PM2\b.*")


@dataclass(frozen=True)
class Start:
    """The settings that would start a server again, with notes for the operator."""

    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    owner: str = ""  # the unit or container that stops with it
    name: str = ""  # the inventory host's name, if we started the server
    notes: Sequence[str] = ()


def ancestors(process: Process) -> Iterator[Process]:
    """Yield a process's parent, that one's parent, and so on."""
    parent = procs.find(process.parent)
    if parent:
        yield parent
        yield from ancestors(parent)


def is_contained(server: Process) -> bool:
    """Return whether a server runs in a container.

    The mount namespace doesn't tell, since a unit with PrivateTmp has its own too. So this compares the PID namespace
    and the root folder.
    """
    return len(server.status("NSpid")) > 1 or not os.path.samefile(f"/proc/{server.pid}/root", "/")


def container_of(server: Process, engines: Sequence[Engine]) -> tuple[Engine, Inspection]:
    """Return the container that holds a server, with the container engine that lists it."""
    troubles = []
    for engine in engines:
        try:
            listed = engine.attempt("ps", "--quiet", timeout=60)
            if listed.returncode:
                troubles.append(str(engine.failure("ps", listed)))
            for name in listed.stdout.decode().split():
                # A container that has gone since the listing gets a stand-in without a process.
                if holds(engine.inspect("container", name) or {"State": {"Pid": 0}}, server):
                    return engine, engine.inspect("container", name)
        except Refusal as refusal:
            troubles.append(str(refusal))
    raise Refusal(
        " ".join(["It runs in a container that neither docker nor podman lists for this user.", *troubles])
        + " Connect as the container's owner, or set bi100_container_engine."
    )


def supervisor(server: Process) -> str:
    """Return the name of a supervisor that would start the server again behind our back, if it has one."""
    parents = list(ancestors(server))
    if parents and "--user" in parents[0].command() and re.search(r"/user@.*\.service$", server.read("cgroup"), re.M):
        return "a user's systemd"
    names = (os.path.basename(word) for parent in parents for word in parent.command()[:2])
    return next(filter(_SUPERVISORS.fullmatch, names), "")


def _live_settings(server: Process, python: str) -> dict[str, Any]:
    """Return the command, folder and environment of a live server, as settings."""
    started = as_started(server)
    program, *rest = started["command"]
    # If the server's own PATH doesn't resolve a bare name to the interpreter, use the interpreter's full path.
    command = [program if "/" in program or os.path.basename(python) == program else python, *rest]
    return {"service_command": command, "service_dir": server.directory(), "service_env": own_env(started["env"])}


def _hand_started_settings(server: Process, python: str) -> Start:
    """Return the settings that would start a server which was started by hand or by a script."""
    scripts = [script(parent.command()) for parent in ancestors(server) if parent.read("comm").strip().endswith("sh")]
    notes = [f"{name} started it and still runs. Make sure that it won't start it again." for name in scripts if name]
    return Start({**_live_settings(server, python), "service_take_over": True}, notes=notes[:1])


def _unit(server: Process) -> dict[str, str]:
    """Return the properties of the systemd unit that runs this server, or an empty dict.

    A server that was started from a login or by cron is in the unit of sshd or cron. It is recognised by having another
    session than that unit's main process.
    """
    names = re.findall(r"/([^/\n]+\.service)(?=/|$)", server.read("cgroup"), re.M)
    if not (names and systemd.runs()) or "getty" in names[-1]:
        return {}
    listing = systemd.call("systemctl", "show", "--property=Id,MainPID,ExecStart,FragmentPath", "--", names[-1])
    unit = dict(line.partition("=")[::2] for line in listing.splitlines())
    main = int(unit.get("MainPID") or 0)
    descends_from_main = main in (process.pid for process in (server, *ancestors(server)))
    return unit if descends_from_main and os.getsid(main) == os.getsid(server.pid) else {}


def on_the_host(server: Process, python: str) -> Start:
    """Return the settings that would start a server which runs in no container."""
    user = account(server.status("Uid")[0])
    unit = _unit(server)
    start = _hand_started_settings(server, python)
    settings = {**start.settings, "service_user": user.pw_name}
    if settings["service_env"].get("HOME") == user.pw_dir:
        del settings["service_env"]["HOME"]
    if not unit:
        return Start(settings, notes=start.notes)
    del settings["service_take_over"]
    ours = unit["FragmentPath"] and systemd.HEADER in Path(unit["FragmentPath"]).read_text(errors="replace")
    settings["service_manager"] = "systemd" if ours else "systemd_drop_in"
    settings["service_unit"] = unit["Id"][: -len(".service")]
    command = server.command()  # for `vllm serve`, the kernel has put the interpreter first
    if ours or any(f" argv[]={' '.join(words)} ; " in unit["ExecStart"] for words in (command, command[1:])):
        return Start(settings, unit["Id"])
    del settings["service_command"]
    return Start(settings, unit["Id"], notes=[f"{unit['Id']} starts it in a way of its own, so it keeps the command."])


def _uid_inside(server: Process) -> int:
    """Return the server's user id as its container sees it."""
    outside = int(server.status("Uid")[0])
    for line in server.read("uid_map").splitlines():
        first_inside, first_outside, count = map(int, line.split())
        if first_outside <= outside < first_outside + count:
            return first_inside + outside - first_outside
    return outside


def in_a_container(server: Process, python: str, container: Inspection) -> Start:
    """Return the settings that would start a server which runs in a container."""
    name = container["Name"].lstrip("/")
    if runs_itself(container, server):
        advice = "To replace it from an image again, add bi100_container_image and the other settings that made it."
        return Start({"container": name}, f"the container {name}", notes=[advice] if is_ours(container) else [])
    start = _hand_started_settings(server, python)
    container_env = environment(container)
    user = str(_uid_inside(server))
    env = {key: value for key, value in start.settings["service_env"].items() if container_env.get(key) != value}
    as_user = {"service_user": user} if user != (container["Config"].get("User") or "0") else {}
    return Start({"container": name, **start.settings, "service_env": env, **as_user}, notes=start.notes)


def is_ours(container: Inspection) -> bool:
    """Return whether we made this container from an image."""
    return LAUNCH_LABEL in labels(container)


def by_us(server: Process, start: Start) -> Start:
    """Return the start that our record gives, if we started this server, and else `start`.

    Our record is preferred because it has the launch as declared. The process shows only the command that a wrapper
    ran.
    """
    folder = Path(server.environment().get(MARKER, ""))
    launch = None
    with contextlib.suppress(OSError):
        if folder.is_absolute() and folder.stat().st_uid == os.getuid():  # any user could set the marker
            launch = RunningRecord.read(Store(folder)).launch
    if not launch:
        return start
    place = {key: value for key, value in start.settings.items() if key == "container"}
    # The folder is `servers/<host>` in the state folder, and for a container `containers/<name>/servers/<host>`.
    state_dir = folder.parents[3 if place else 1]
    settings = {**place, "state_dir": str(state_dir)}
    declared = start.settings if launch.found else _settings_for_launch(launch)
    return Start({**settings, **declared}, start.owner, unquote(folder.name))


def _settings_for_launch(launch: Launch) -> dict[str, Any]:
    """Return the settings that declare a launch, without those that are at their default."""
    settings = {
        "service_manager": launch.manager if launch.manager != "process" else "",
        "service_unit": launch.unit[: -len(".service")],
        "service_command": launch.command,
        "service_dir": launch.dir,
        "service_user": launch.user,
        "service_log": launch.log,
        "service_start_command": launch.start_command,
        "service_stop_command": launch.stop_command,
    }
    given = {name: value for name, value in settings.items() if value}
    return {**given, "service_env": dict(launch.env)}
