"""Read and write files on the machine where the engine is installed, and run programs there as the service's user."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import signal
import subprocess
from dataclasses import dataclass, field
from typing import IO, Any, Iterable, Mapping, Sequence

from . import disk
from .disk import File
from .errors import Refusal

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Context:
    """The environment, working folder and user with which a program runs. They decide which install Python imports.

    An empty `user` means the one that Ansible runs as.
    """

    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    dir: str = "/"
    user: str = ""

    def path(self, name: str) -> str:
        """Return a file's absolute path. A relative name starts from the working folder."""
        return os.path.normpath(os.path.join(self.dir, name))


@dataclass(frozen=True)
class Interpreter:
    """The engine's Python. `first` is what the service's command puts first on the import path."""

    python: str
    context: Context
    first: str = ""


def account(user: str) -> pwd.struct_passwd:
    """Return the passwd entry for a user's name or number, or the current user's if `user` is empty.

    A number that the system doesn't list gets a made-up entry, and an unknown name is refused.
    """
    if user and not user.isdigit():
        try:
            return pwd.getpwnam(user)
        except KeyError:
            raise Refusal(f"There is no user `{user}` on this node. Check bi100_service_user.") from None
    uid = int(user) if user else os.getuid()
    try:
        return pwd.getpwuid(uid)
    except KeyError:
        return pwd.struct_passwd((str(uid), "", uid, uid, "", "/", ""))


def last_words(done: subprocess.CompletedProcess) -> str:
    """Return the end of what a failed program printed, or else its exit status, as a sentence."""
    printed = (done.stderr or done.stdout or b"").decode(errors="replace").strip()
    ending = printed[-800:].rstrip(".")
    return f"{ending}." if ending else f"exit status {done.returncode}."


def answer(done: subprocess.CompletedProcess[bytes], failure: str, advice: str = "") -> Any:
    """Return the JSON that one of our helper programs printed on its last line that starts with `BI100 `.

    The marker is needed because libraries may print too. If the program failed or printed no such line, refuse with a
    message that begins with `failure` and ends with `advice`.
    """
    _, marker, rest = done.stdout.rpartition(b"\nBI100 ")
    if done.returncode or not marker:
        raise Refusal(f"{failure}: {last_words(done)} {advice}".rstrip())
    return json.loads(rest.partition(b"\n")[0])


class Machine:
    """The host that the module runs on."""

    def read(self, paths: Iterable[str]) -> dict[str, File | None]:
        return disk.read(paths)

    def write(self, changes: Mapping[str, File | None]) -> None:
        disk.write(changes)

    def tidy(self, paths: Iterable[str]) -> None:
        disk.tidy(paths)

    def environment(self, context: Context) -> Mapping[str, str]:
        """Return all the variables that a program would be started with."""
        user = account(context.user)
        return {"PATH": PATH, "LANG": "C.UTF-8", "HOME": user.pw_dir, "USER": user.pw_name, **context.env}

    def spawn(self, command: Sequence[str], context: Context, **streams: Any) -> subprocess.Popen[bytes]:
        """Start a program in a session of its own, as the context's user. It inherits none of our own environment."""
        user = account(context.user)
        is_another_user = user.pw_uid != os.getuid()
        if is_another_user and os.getuid() != 0:
            raise Refusal(f"Only root can run the service as {user.pw_name}. Set ansible_become.")

        def become_user() -> None:
            os.initgroups(user.pw_name, user.pw_gid)
            os.setgid(user.pw_gid)
            os.setuid(user.pw_uid)

        try:
            return subprocess.Popen(
                command,
                env=self.environment(context),
                cwd=context.dir,
                start_new_session=True,
                preexec_fn=become_user if is_another_user else None,
                **streams,
            )
        except OSError as error:
            raise Refusal(
                f"Can't run {command[0]} in {context.dir}: {error}. "
                "Check bi100_python, bi100_service_command and bi100_service_dir."
            ) from None

    def kill(self, child: subprocess.Popen[bytes]) -> None:
        """Kill a spawned program's process group. A process that is stuck on a hung GPU may survive this."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(10)

    def run(
        self, command: Sequence[str], context: Context, stdin: bytes | IO[bytes] = b"", timeout: float = 60
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a program to its end, as the service would. At the timeout, kill all that it started and refuse."""
        source: int | IO[bytes]
        if isinstance(stdin, bytes):
            source = subprocess.PIPE
            to_send = stdin
        else:
            stdin.seek(0)
            source = stdin
            to_send = None
        child = self.spawn(command, context, stdin=source, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        try:
            output, errors = child.communicate(to_send, timeout)
        except subprocess.TimeoutExpired:
            self.kill(child)
            raise Refusal(f"{command[0]} gave no answer within {timeout:g} s.") from None
        return subprocess.CompletedProcess(command, child.returncode, output, errors)
