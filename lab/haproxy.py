"""A real HAProxy in front of servers on loopback."""

import csv
import os
import signal
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab import processes, system
from plugins.module_utils._base import tcp

_LISTENING = "00010000"  # a socket's flags in /proc/net/unix
_CONFIG = """\
global
    stats socket {socket} mode 600 level admin expose-fd listeners
    maxconn 256
    nbthread 1
defaults
    mode {mode}
    timeout connect 5s
    timeout client 300s
    timeout server 300s
    timeout check 30s
    retries 0
frontend front
    bind 127.0.0.1:{port}
    default_backend {backend}
backend {backend}
    balance roundrobin
    option httpchk GET /health
    default-server check inter 500ms rise 1 fall 3
"""


@dataclass(frozen=True)
class Balancer:
    port: int
    socket: Path
    backend: str = "inference"

    def ask(self, command: str) -> str:
        """Send a command to the admin socket, and return the answer."""
        with socket.socket(socket.AF_UNIX) as admin:
            admin.connect(str(self.socket))
            admin.sendall(f"{command}\n".encode())
            with admin.makefile() as answer:
                return answer.read()

    def listens(self) -> bool:
        """Return whether the admin socket and the front end both accept connections.

        The socket's file is there before anything listens on it.
        """
        with socket.socket(socket.AF_UNIX) as admin:
            return not admin.connect_ex(str(self.socket)) and processes.accepts(self.port)

    def reload(self) -> None:
        """Reload as `systemctl reload` does. The new process has forgotten what was set through the socket."""
        old_worker = self._worker_pid()
        master = int(self.socket.with_name("pid").read_text())
        # After a start or a reload, the master ignores the signal for a while, though its worker serves.
        processes.wait_until(lambda: _catches(master, signal.SIGUSR2), "HAProxy's master to take signals")
        os.kill(master, signal.SIGUSR2)
        processes.wait_until(lambda: self._worker_pid() not in (0, old_worker), "HAProxy to reload")
        # Until the old worker closes the admin socket, either process may answer on it.
        processes.wait_until(lambda: not _listens_on(old_worker, self.socket), "HAProxy's old worker to step back")

    def servers(self) -> dict[str, dict[str, str]]:
        """Return each server's row of `show stat`, with such fields as `status`, `scur` and `stot`."""
        rows = csv.DictReader(self.ask(f"show stat {self.backend} 4 -1").splitlines())
        return {row["svname"]: row for row in rows}

    def _worker_pid(self) -> int:
        """Return the id of the process that answers on the admin socket, or 0 if none does."""
        pid = self.ask("show info").partition("\nPid: ")[2].partition("\n")[0]
        return int(pid or 0)


def _listens_on(pid: int, path: Path) -> bool:
    """Return whether a process has the listening Unix socket of that path open."""
    rows = [line.split() for line in Path("/proc/thread-self/net/unix").read_text().splitlines() if str(path) in line]
    listeners = {row[6] for row in rows if row[3] == _LISTENING}
    try:
        return bool(listeners & tcp.socket_inodes(pid))
    except PermissionError:  # once it has ended, only root may look
        return False


def _catches(pid: int, signal_number: int) -> bool:
    """Return whether a process has a handler for the signal."""
    mask = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return bool(int(mask, 16) & (1 << (signal_number - 1)))


def why_not() -> str | None:
    """Return why this machine can't run HAProxy, or None if it can."""
    return system.lacking("haproxy")


@contextmanager
def haproxy(ports: Mapping[str, int], ca: Path | None = None, mode: str = "http") -> Iterator[Balancer]:
    """Start an HAProxy that balances over the ports, which are given by server name, and yield it.

    It never retries, so that a failed request shows. With `ca`, it speaks TLS to the servers.
    """
    system.require(why_not())
    with system.scratch() as folder:
        balancer = Balancer(processes.free_port(ports.values()), folder / "admin.sock")
        config = folder / "haproxy.cfg"
        log = folder / "haproxy.log"
        secure = f" ssl verify required ca-file {ca}" if ca else ""
        servers = "".join(f"    server {name} 127.0.0.1:{port}{secure}\n" for name, port in ports.items())
        config.write_text(_CONFIG.format(**vars(balancer), mode=mode) + servers)
        with system.spawn(log, "haproxy", "-W", "-db", "-p", folder / "pid", "-f", config) as daemon:
            try:
                processes.wait_until(lambda: system.alive(daemon, log) and balancer.listens(), "HAProxy to listen")
                yield balancer
            finally:
                daemon.terminate()
