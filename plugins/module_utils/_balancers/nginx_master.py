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
# Seconds between an edit and its reload. A process's start time is known only to 0.01 s, and `unloaded` must see that
# the new workers started after the edit.
_RELOAD_DELAY = 0.03


class Master:
    """nginx's master process, which we control with bi100_nginx_command."""

    def __init__(self, command: str, timeout: float) -> None:
        self.timeout = timeout
        try:
            self.command = shlex.split(command) or ["nginx"]
        except ValueError as error:
            raise Refusal(f"bi100_nginx_command is not a command line: {error}.") from None

    def _run_nginx(self, *options: str) -> subprocess.CompletedProcess[bytes]:
        """Run the site's nginx command with more options. It must succeed."""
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
        """Return all of the configuration, as nginx reads it."""
        return self._run_nginx("-T").stdout

    @cached_property
    def _build(self) -> str:
        """Return nginx's version, and the options with which it was built."""
        return self._run_nginx("-V").stderr.decode(errors="replace")

    @property
    def main_file(self) -> Path:
        first_heading = re.search(rb"(?m)^# configuration file (.*):$", self._dump)
        if not first_heading:
            raise Refusal("`nginx -T` shows no configuration. Check bi100_nginx_command.")
        return Path(os.fsdecode(first_heading[1]))

    @property
    def has_min_timeout(self) -> bool:
        """Return whether nginx supports keepalive_min_timeout.

        For forks other than OpenResty, assume that it doesn't.
        """
        version = re.search(r"nginx version: (?:nginx|openresty)/(\d+)\.(\d+)\.(\d+)", self._build)
        return bool(version and tuple(map(int, version.groups())) >= MIN_TIMEOUT_SINCE)

    def _option(self, flag: str) -> str:
        """Return the value of a flag such as `-p` in the site's command, whether it is attached or the next word."""
        for word, next_word in zip(self.command, [*self.command[1:], ""]):
            if word.startswith(flag):
                return word[len(flag) :] or next_word
        return ""

    def _pid_file(self) -> Path:
        """Return the file that the `pid` directive names, or else the one that nginx was built with."""
        built = dict(re.findall(r"--(prefix|pid-path)=(\S+)", self._build))
        prefix = self._option("-p") or built.get("prefix", "/usr/local/nginx")
        config = os.fsencode(self._option("-g")) + b"\n" + self._dump
        for directive in upstreams.directives(config, Path()):
            if directive.name == "pid" and not directive.block:
                return Path(prefix, directive.value)
        return Path(prefix, built.get("pid-path", "logs/nginx.pid"))

    @cached_property
    def process(self) -> Process:
        """Return nginx's master process, by its pid file. Refuse if it doesn't run."""
        path = self._pid_file()
        with contextlib.suppress(FileNotFoundError, ValueError):
            process = procs.find(int(path.read_bytes()))
            if process and process.read("cmdline").startswith("nginx: master process"):
                return process
        raise Refusal(f"nginx doesn't run on this host: {path} names no master process. Check bi100_nginx_host.")

    def workers(self, retiring: bool = False) -> set[Process]:
        """Return the workers that take new connections, or the `retiring` ones, which only finish what they have."""
        children = (process for process in procs.everyone() if process.parent == self.process.pid)
        title = _RETIRING if retiring else _WORKER
        return {child for child in children if child.read("cmdline").rstrip("\0 ") == title}

    def unloaded(self, paths: Iterable[Path]) -> list[Path]:
        """Return the files that changed after nginx loaded them, which is when its oldest active worker started."""
        loaded_at = min((worker.started_at() for worker in self.workers()), default=0)
        return [path for path in paths if path.stat().st_ctime > loaded_at]

    def reload(self) -> None:
        """Test the configuration, reload it, and wait until new workers have replaced all the old ones.

        `-s reload` only sends a signal, and succeeds even if the master then rejects the configuration.
        """
        self._run_nginx("-t")
        time.sleep(_RELOAD_DELAY)
        old = self.workers()
        deadline = time.monotonic() + self.timeout
        self._run_nginx("-s", "reload")
        while True:
            current = self.workers()
            if current and current.isdisjoint(old):
                return
            if time.monotonic() > deadline:
                raise Failure(
                    f"nginx hasn't replaced its workers {self.timeout:g} s after a reload. Its error log says why."
                )
            waiting.say("nginx is reloading")
            time.sleep(0.05)
