"""Where the engine is installed: its files, and how to run a program as the service would."""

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
    """What decides which install a Python imports. An empty user is the one that Ansible runs as."""

    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    dir: str = "/"
    user: str = ""

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.dir, name))


@dataclass(frozen=True)
class Interpreter:
    """The engine's Python. `first` is what the service's command puts first on the import path."""

    python: str
    context: Context
    first: str = ""


def account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(int(user or os.getuid())) if user.isdigit() or not user else pwd.getpwnam(user)
    except KeyError:
        if user and not user.isdigit():
            raise Refusal(f"There is no user `{user}` on this node. Check bi100_service_user.") from None
        uid = int(user or os.getuid())
        return pwd.struct_passwd((str(uid), "", uid, uid, "", "/", ""))


def last_words(done: subprocess.CompletedProcess) -> str:
    text = (done.stderr or done.stdout or b"").decode(errors="replace").strip()
    return f"{text[-800:].rstrip('.') or f'exit status {done.returncode}'}."


def answer(done: subprocess.CompletedProcess[bytes], failure: str, advice: str = "") -> Any:
    """The JSON that a program of ours printed last, after `BI100 `. Libraries may print before and after it."""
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
        """All that a program would be started with."""
        user = account(context.user)
        return {"PATH": PATH, "LANG": "C.UTF-8", "HOME": user.pw_dir, "USER": user.pw_name, **context.env}

    def spawn(self, command: Sequence[str], context: Context, **streams: Any) -> subprocess.Popen[bytes]:
        """Start a program in a session of its own. Nothing of the login's environment reaches it."""
        user = account(context.user)
        switch = user.pw_uid != os.getuid()
        if switch and os.getuid():
            raise Refusal(f"Only root can run the service as {user.pw_name}. Set ansible_become.")

        def become() -> None:
            os.initgroups(user.pw_name, user.pw_gid)
            os.setgid(user.pw_gid)
            os.setuid(user.pw_uid)

        try:
            return subprocess.Popen(
                command,
                env=self.environment(context),
                cwd=context.dir,
                start_new_session=True,
                preexec_fn=become if switch else None,
                **streams,
            )
        except OSError as error:
            raise Refusal(
                f"Can't run {command[0]} in {context.dir}: {error}. "
                "Check bi100_python, bi100_service_command and bi100_service_dir."
            ) from None

    def kill(self, child: subprocess.Popen[bytes]) -> None:
        """End a spawned program and all that it started. On a wedged card it may outlive this."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(10)

    def run(
        self, command: Sequence[str], context: Context, stdin: bytes | IO[bytes] = b"", timeout: float = 60
    ) -> subprocess.CompletedProcess[bytes]:
        pipe = subprocess.PIPE
        if not isinstance(stdin, bytes):
            stdin.seek(0)
        child = self.spawn(
            command, context, stdin=pipe if isinstance(stdin, bytes) else stdin, stdout=pipe, stderr=pipe
        )
        try:
            out, err = child.communicate(stdin if isinstance(stdin, bytes) else None, timeout)
        except subprocess.TimeoutExpired:
            self.kill(child)
            raise Refusal(f"{command[0]} gave no answer within {timeout:g} s.") from None
        return subprocess.CompletedProcess(command, child.returncode, out, err)
