"""What the test hosts ask of the machine."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"  # Debian's own programs, not newer ones from /usr/local
WITHOUT_ROOT = "BI100_LAB_WITHOUT_ROOT"  # where this variable is set, root starts no more than another user could


def lacking(*programs: str, root: bool = False) -> str | None:
    """Return why these programs can't be run here, or None if they can."""
    if root and WITHOUT_ROOT in os.environ:
        return "needs root, which this run does without"
    if root and os.geteuid() != 0:
        return "needs root"
    missing = [name for name in programs if not shutil.which(name, path=PATH)]
    return f"needs {', '.join(missing)}; install the packages of requirements/debian.list" if missing else None


def require(reason: str | None) -> None:
    """Raise if there is a reason, from a `why_not` function, why a test host can't run here."""
    if reason:
        raise RuntimeError(f"this test host {reason}")


def environment(more: Mapping[str, str] | None = None) -> dict[str, str]:
    return {**os.environ, "PATH": PATH, **(more or {})}


def run(*command: object, env: Mapping[str, str] | None = None) -> str:
    """Run a command that must succeed, and return its output."""
    words = [str(word) for word in command]
    done = subprocess.run(words, env=environment(env), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} exited with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr}")
    return done.stdout


def spawn(log: Path, *command: object) -> subprocess.Popen[bytes]:
    """Start a command that appends its output to `log`."""
    with log.open("ab") as file:
        words = [str(word) for word in command]
        return subprocess.Popen(words, env=environment(), stdin=subprocess.DEVNULL, stdout=file, stderr=file)


def alive(daemon: subprocess.Popen[bytes], log: Path) -> bool:
    """Return True if the daemon still runs, and else raise with the end of its log."""
    if daemon.poll() is not None:
        raise RuntimeError(f"{daemon.args!r} exited:\n{log.read_text(errors='replace')[-2000:]}")
    return True


def mounts() -> dict[str, str]:
    """Return the type of file system at each mount point."""
    rows = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    return {point: kind for _, point, kind, *_ in rows}


@contextmanager
def scratch() -> Iterator[Path]:
    """Yield a temporary folder that every user may enter, with a path short enough for a Unix socket."""
    with tempfile.TemporaryDirectory(prefix="bi100-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
