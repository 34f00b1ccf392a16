"""Start our podman container after a reboot.

podman has no daemon. Its podman-restart.service starts those with the policy `always`, which may be one that we have
set aside, and podman 4 can't change a policy. So a unit of ours runs after that one, and puts both right.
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
    return not os.getuid() and systemd.runs()


def _path(name: str) -> Path:
    return systemd.UNITS / f"bi100-container-{name}.service"


def unit(engine: Engine, name: str, set_aside: Sequence[str]) -> str:
    client = [shutil.which(engine.command[0]) or engine.command[0], *engine.command[1:]]
    lines = [
        *(systemd.HEADER, "[Unit]", f"Description=The container {name}", "Wants=network-online.target"),
        *("After=network-online.target podman-restart.service", "", "[Service]", "Type=oneshot", "RemainAfterExit=yes"),
        *(f"ExecStart=-{systemd.command_line([*client, 'stop', each])}" for each in set_aside),
        f"ExecStart={systemd.command_line([*client, 'start', name])}",
        *("", "[Install]", "WantedBy=multi-user.target", ""),
    ]
    return "\n".join(lines)


def arrange(engine: Engine, name: str) -> None:
    if engine.is_podman and possible():
        set_aside = engine.call("ps", "--all", "--quiet", f"--filter=name=^{name}-[0-9a-f]{{12}}$").split()
        disk.save(_path(name), unit(engine, name, set_aside).encode(), 0o644)
        systemd.call("systemctl", "enable", "--", _path(name).name)


def withdraw(name: str) -> None:
    if _path(name).exists():
        systemd.call("systemctl", "disable", "--", _path(name).name)
        _path(name).unlink()
