"""A running nginx: what it loads, its workers, and reloading it."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import subprocess
import time
from functools import cached_property
from pathlib import Path
from typing import Iterable

from .._base import procs, programs, waiting
from .._base.errors import Failure, Refusal
from .._base.machine import last_words
from .._base.procs import Process
from . import upstreams
from .nginx_reloads import MIN_TIMEOUT_SINCE

_WORKER = "nginx: worker process"
_RETIRING = f"{_WORKER} is shutting down"
_TICKS = 0.03  # seconds. A process's start is known to a hundredth, and new workers must be seen to follow an edit


class Master:
    def __init__(self, command: str, timeout: float) -> None:
        self.timeout = timeout
        try:
            self.command = shlex.split(command) or ["nginx"]
        except ValueError as error:
            raise Refusal(f"bi100_nginx_command is not a command line: {error}.") from None

    def _run(self, *options: str) -> subprocess.CompletedProcess[bytes]:
        env = {**os.environ, "PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin"}
        try:
            done = programs.run([*self.command, *options], timeout=60, env=env)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Refusal(f"nginx can't be run: {error}. Check bi100_nginx_command and bi100_nginx_host.") from None
        if done.returncode:
            done.stdout = b""  # it may be the configuration, secrets and all
            hint = " Set ansible_become for bi100_nginx_host." if b"Permission denied" in done.stderr else ""
            raise Refusal(f"`nginx {' '.join(options)}` failed: {last_words(done)}{hint}")
        return done

    @cached_property
    def _dump(self) -> bytes:
        return self._run("-T").stdout

    @cached_property
    def _build(self) -> str:
        return self._run("-V").stderr.decode(errors="replace")

    @property
    def main_file(self) -> Path:
        found = re.search(rb"(?m)^# configuration file (.*):$", self._dump)
        if not found:
            raise Refusal("`nginx -T` shows no configuration. Check bi100_nginx_command.")
        return Path(os.fsdecode(found[1]))

    @property
    def has_min_timeout(self) -> bool:
        """Whether it knows keepalive_min_timeout. Forks that count their versions apart are taken not to."""
        version = re.search(r"nginx version: (?:nginx|openresty)/(\d+)\.(\d+)\.(\d+)", self._build)
        return bool(version and tuple(map(int, version.groups())) >= MIN_TIMEOUT_SINCE)

    def _option(self, letter: str) -> str:
        found = (word[2:] or after for word, after in zip(self.command, [*self.command[1:], ""]) if word[:2] == letter)
        return next(found, "")

    @cached_property
    def process(self) -> Process:
        built = dict(re.findall(r"--(prefix|pid-path)=(\S+)", self._build))
        config = os.fsencode(self._option("-g")) + b"\n" + self._dump
        named = (each.value for each in upstreams.directives(config, Path()) if each.name == "pid" and not each.block)
        prefix = self._option("-p") or built.get("prefix", "/usr/local/nginx")
        path = Path(prefix, next(named, built.get("pid-path", "logs/nginx.pid")))
        with contextlib.suppress(FileNotFoundError, ValueError):
            found = procs.find(int(path.read_bytes()))
            if found and found.read("cmdline").startswith("nginx: master process"):
                return found
        raise Refusal(f"nginx doesn't run on this host: {path} names no master process. Check bi100_nginx_host.")

    def workers(self, retiring: bool = False) -> set[Process]:
        """Those that take new connections, or else the older ones, which only finish what they have."""
        children = (each for each in procs.everyone() if each.parent == self.process.pid)
        title = _RETIRING if retiring else _WORKER
        return {each for each in children if each.read("cmdline").rstrip("\0 ") == title}

    def unloaded(self, paths: Iterable[Path]) -> list[Path]:
        """Return the files that have changed since they were loaded."""
        loaded = min((each.started_at() for each in self.workers()), default=0)
        return [path for path in paths if loaded < path.stat().st_ctime]

    def reload(self) -> None:
        """`-s reload` only sends a signal, and succeeds even if the master then rejects the configuration."""
        self._run("-t")
        time.sleep(_TICKS)
        old, deadline = self.workers(), time.monotonic() + self.timeout
        self._run("-s", "reload")
        while not (now := self.workers()) or now & old:
            if time.monotonic() > deadline:
                raise Failure(
                    f"nginx hasn't replaced its workers {self.timeout:g} s after a reload. Its error log says why."
                )
            waiting.say("nginx is reloading")
            time.sleep(0.05)
