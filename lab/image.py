"""Build an imitation of the vendor's container image.

It is Debian with systemd and sshd, the lab's imitation of the vendor's vLLM at the CoreX path, and a model. torch and
vLLM's other dependencies are too big to copy, so containers mount those of the running interpreter.
"""

import shutil
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lab import models, node, system
from lab.cache import CACHE, cached
from lab.fleet import CACHE_FLAGS, SHAPES, server_command
from lab.releases import unpack

NAME = "localhost/bi100-lab:base"
PYTHON = "/usr/local/bin/python3"
MODEL = "/model"
PACKAGES = "/opt/packages"
VOLUME = f"{sysconfig.get_path('purelib')}:{PACKAGES}:ro"


def why_not() -> str | None:
    """Return why this machine can't build the image, or None if it can."""
    if sys.version_info[:2] != (3, 11):
        return "needs a .venv on Python 3.11, whose packages Debian 12's Python can load"
    return system.lacking("debootstrap", "tar", root=True)


def debian() -> Path:
    """Return the root folder of a small Debian 12, built on first use."""

    def build(root: Path) -> None:
        include = "--include=python3,systemd,systemd-sysv,dbus,openssh-server,procps"
        system.run("debootstrap", "--variant=minbase", include, "bookworm", root)
        for pattern in ("var/cache/apt/archives/*.deb", "var/lib/apt/lists/*_*", "etc/ssh/ssh_host_*"):
            for path in root.glob(pattern):
                path.unlink()

    return cached(CACHE / "images/bookworm", build)


def write_tar(folder: Path) -> tuple[Path, dict[str, str]]:
    """Write the image's files as a tar in `folder`. Return its path, and the image's environment."""
    extras = folder / "extras"
    tar = folder / "image.tar"
    # Use the real card's decode limit, which is the default of bi100_decode_limit, so that a container needn't set
    # that.
    environment = node.install(extras, limit=32768) | {"PYTHONPATH": f"/{node.SITE}:{PACKAGES}"}
    shutil.copytree(models.tiny(SHAPES["cpu"]), extras / MODEL[1:])
    (extras / "usr/local/bin").mkdir()
    (extras / PYTHON[1:]).symlink_to("/usr/bin/python3")
    left_out = [f"--exclude=./usr/{name}" for name in ("local", "share/doc", "share/locale", "share/man")]
    system.run("tar", "-cf", tar, "-C", debian(), *left_out, ".", "-C", extras, "usr/local", MODEL[1:])
    shutil.rmtree(extras)
    return tar, environment


def command(port: int, flags: Sequence[str] = CACHE_FLAGS) -> list[str]:
    """Return the server's command line inside the image."""
    return server_command(PYTHON, MODEL, port, "float32", "cpu", flags)


def connection_collections() -> Path:
    """Return a collections path with community.docker and containers.podman, whose connections some tests use."""
    return unpack("ansible", "12.3.0")


def variables(environment: dict[str, str], port: int) -> dict[str, Any]:
    """Return the host variables of a node that runs the image's vLLM."""
    return {
        "bi100_python": PYTHON,
        "bi100_env": environment,
        "bi100_service_command": command(port),
        "bi100_service_dir": "/",
    }
