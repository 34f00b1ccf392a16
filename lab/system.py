"""What the test hosts ask of the machine."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"  # Debian's own programs, not newer ones from /usr/local


def lacking(*programs: str, root: bool = False) -> str | None:
    """Why these programs can't be run here, or None if they can."""
    if root and os.geteuid() != 0:
        return "needs root"
    missing = [name for name in programs if not shutil.which(name, path=PATH)]
    return f"needs {', '.join(missing)}; install the packages of requirements/debian.list" if missing else None


def require(reason: str | None) -> None:
    if reason:
        raise RuntimeError(f"this test host {reason}")


def environment(more: Mapping[str, str] | None = None) -> dict[str, str]:
    return {**os.environ, "PATH": PATH, **(more or {})}


def run(*command: object, env: Mapping[str, str] | None = None) -> str:
    """The output of a command that must succeed."""
    words = [str(word) for word in command]
    done = subprocess.run(words, env=environment(env), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} exited with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr}")
    return done.stdout


def spawn(log: Path, *command: object) -> subprocess.Popen[bytes]:
    with log.open("ab") as file:
        words = [str(word) for word in command]
        return subprocess.Popen(words, env=environment(), stdin=subprocess.DEVNULL, stdout=file, stderr=file)


def alive(daemon: subprocess.Popen[bytes], log: Path) -> bool:
    """True, or an error with the daemon's log."""
    if daemon.poll() is not None:
        raise RuntimeError(f"{daemon.args!r} exited:\n{log.read_text(errors='replace')[-2000:]}")
    return True


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder that every user may enter, with a path short enough for a Unix socket."""
    with tempfile.TemporaryDirectory(prefix="bi100-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
