"""Start our podman container after a reboot.

podman has no daemon. At boot, its podman-restart.service starts the containers with the restart policy `always`. That
may include an old container that we have set aside (stopped and renamed), and podman 4 can't change a container's
policy. So a unit of ours runs after that service, stops the old containers, and starts ours.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Sequence

from ..._base import disk
from ..._serving.managers import systemd
from .engine import Engine


def possible() -> bool:
    """Return whether we can install a systemd unit, which needs root."""
    return not os.getuid() and systemd.runs()


def _unit_path(name: str) -> Path:
    return systemd.UNITS / f"bi100-container-{name}.service"


def unit(engine: Engine, name: str, set_aside: Sequence[str]) -> str:
    """Return the text of a unit that stops the containers which we have set aside, and starts ours."""
    client = [shutil.which(engine.command[0]) or engine.command[0], *engine.command[1:]]
    lines = [
        systemd.HEADER,
        "[Unit]",
        f"Description=The container {name}",
        "Wants=network-online.target",
        "After=network-online.target podman-restart.service",
        "",
        "[Service]",
        "Type=oneshot",
        "RemainAfterExit=yes",
        *(f"ExecStart=-{systemd.command_line([*client, 'stop', container])}" for container in set_aside),
        f"ExecStart={systemd.command_line([*client, 'start', name])}",
        "",
        "[Install]",
        "WantedBy=multi-user.target",
        "",
    ]
    return "\n".join(lines)


def arrange(engine: Engine, name: str) -> None:
    """Install and enable the unit for this container. Do nothing unless the engine is podman and `possible()` holds."""
    if engine.is_podman and possible():
        set_aside = engine.call("ps", "--all", "--quiet", f"--filter=name=^{name}-[0-9a-f]{{12}}$").split()
        disk.save(_unit_path(name), unit(engine, name, set_aside).encode(), 0o644)
        systemd.call("systemctl", "enable", "--", _unit_path(name).name)


def withdraw(name: str) -> None:
    """Disable and remove the unit for this container, if there is one."""
    if _unit_path(name).exists():
        systemd.call("systemctl", "disable", "--", _unit_path(name).name)
        _unit_path(name).unlink()
