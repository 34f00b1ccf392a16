"""A program that gives a command a throwaway copy of this machine's files. It imports nothing of ours.

It must run as root, and be the first process in new namespaces. Each of the machine's file systems becomes the lower,
read-only layer of an overlay whose upper layer is in memory, so the command's writes never reach the disk. The
machine's sockets and devices can't be used through such an overlay.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import stat
import sys
from pathlib import Path
from urllib.parse import quote

_READ_ONLY = 1
_NO_DEVICES = 4
_BIND = 4096
_KERNEL_FOLDERS = ("/proc/", "/sys/", "/dev/")  # these get new mounts instead of overlays
_DEVICES = {"null": 3, "zero": 5, "full": 7, "random": 8, "urandom": 9}  # by their minor numbers
_LINKS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}
# The capabilities that the command keeps: those over files, users and its own processes. It can neither mount nor make
# a device.
_CAPABILITIES = 0b11111011
_CAPABILITY_FORMAT = 0x20080522
_NO_NEW_PRIVILEGES = 38
_LAYERS = "/dev/layers"


def _call(function: str, *arguments: object) -> None:
    """Call a function of the C library, and raise OSError if it fails."""
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _mount(kind: str, target: str, flags: int = 0, options: str = "", source: str = "none") -> None:
    _call("mount", source.encode(), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), options.encode())


def _mount_points() -> list[str]:
    """Return the mount points that need an overlay, other than the root. Parents come before their children."""
    points = set()
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, escaped, kind = line.split(b" ")[:3]
        point = os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), escaped))
        if kind != b"autofs" and not f"{point}/".startswith(_KERNEL_FOLDERS):
            points.add(point)
    return sorted(points - {"/"})


def _mount_overlay(point: str) -> None:
    """Mount a writable copy of the folder `point` under the new root. Its changes go to a folder in `layers`."""
    name = quote(os.fsencode(point), safe="")
    lower = os.open(point, os.O_PATH | os.O_DIRECTORY)
    try:
        os.makedirs(f"layers/{name}")
        os.makedirs(f"work/{name}")
        layers = f"lowerdir=/proc/self/fd/{lower},upperdir=layers/{name},workdir=work/{name}"
        _mount("overlay", f"root{point}", _NO_DEVICES, layers)
    finally:
        os.close(lower)


def _mount_kernel_folders() -> None:
    """Give the new root a read-only /proc and /sys, a small /dev, and the overlays' upper layers at `_LAYERS`."""
    _mount("proc", "root/proc", _READ_ONLY)
    _mount("sysfs", "root/sys", _READ_ONLY)
    _mount("tmpfs", "root/dev", options="size=64m")
    for name, minor in _DEVICES.items():
        os.mknod(f"root/dev/{name}", stat.S_IFCHR, os.makedev(1, minor))
        os.chmod(f"root/dev/{name}", 0o666)
    for name, descriptor in _LINKS.items():
        os.symlink(f"/proc/self/fd{descriptor}", f"root/dev/{name}")
    os.mkdir("root/dev/shm")
    os.mkdir(f"root{_LAYERS}")
    _mount("none", f"root{_LAYERS}", _BIND, source="layers")


def _give_up_privileges() -> None:
    """Drop every capability but `_CAPABILITIES`, and keep later programs from gaining any."""
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_FORMAT, 0)
    _call("capset", header, (ctypes.c_uint32 * 6)(_CAPABILITIES, _CAPABILITIES))  # effective and permitted
    _call("prctl", _NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def enter(scratch: str, *command: str) -> None:
    """Build the copy of the machine's files on the folder `scratch`, and replace this process with the command.

    The variable `BI100_LAYERS` tells the command where to find every file that it has written. That folder has a
    subfolder for each mount point.
    """
    points = _mount_points()
    _mount("tmpfs", scratch, options="size=25%")
    os.chdir(scratch)
    os.mkdir("root")
    _mount_overlay("/")
    for point in points:
        # Some file systems, such as that of /boot/efi, can't be a layer of an overlay. The copy leaves those out.
        with contextlib.suppress(OSError):
            _mount_overlay(point)
    _mount_kernel_folders()
    os.chroot("root")
    os.chdir("/")
    _give_up_privileges()
    os.execvpe(command[0], command, {**os.environ, "BI100_LAYERS": _LAYERS})


if __name__ == "__main__":
    try:
        enter(*sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
