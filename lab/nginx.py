"""A real nginx in front of servers on loopback."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab import processes, system, tls
from lab.cache import CACHE

NEW = CACHE / "envs/nginx/sbin/nginx"  # it has keepalive_min_timeout
OLD = Path("/usr/sbin/nginx")  # Debian's, which lacks that
# Linux rounds a process's start down to 10 ms. A file that was written just before would seem newer than the workers.
_PAUSE_BEFORE_START = 0.05

_CONFIG = """\
daemon off;
user nobody nogroup;
pid nginx.pid;
error_log stderr notice;
events {{}}
http {{
    access_log off;
    {folders}
    {more}
    include upstream.conf;
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_buffering off;
            proxy_next_upstream off;
            proxy_read_timeout 300s;
            {passing}
        }}
    }}
}}
"""
MIN_TIMEOUT = "keepalive_min_timeout 2s;"
_TLS = "proxy_pass https://inference; proxy_ssl_verify on; proxy_ssl_trusted_certificate {}; proxy_ssl_name {};"


@dataclass(frozen=True)
class Proxy:
    port: int
    config: Path
    upstream: Path
    program: Path

    @property
    def command(self) -> list[str]:
        return [str(self.program), "-e", "stderr", "-p", str(self.config.parent), "-c", str(self.config)]

    @property
    def settings(self) -> dict[str, str]:
        return {"bi100_nginx_upstream_file": str(self.upstream), "bi100_nginx_command": " ".join(self.command)}

    def reloads(self) -> int:
        """Count its reloads so far."""
        return self.config.with_name("nginx.log").read_text().count(": reconfiguring\n")


def why_not() -> str | None:
    """Return why this machine can't run both releases of nginx, or None if it can."""
    if reason := system.lacking("nginx"):
        return reason
    return None if NEW.exists() else "needs scripts/setup nginx"


def _has_worker(master: int) -> bool:
    """Return whether a child of that process has taken a worker's title, by which the collection knows it."""
    return bool(processes.matching(lambda child: child.parent == master and "worker process" in child.read("cmdline")))


@contextmanager
def nginx(
    ports: Iterable[int], ca: Path | None = None, program: Path = NEW, more: str = MIN_TIMEOUT
) -> Iterator[Proxy]:
    """Start an nginx that balances over the ports, and yield it.

    It never retries, so that a failed request shows. With `ca`, it speaks TLS to the servers. `more` goes into the
    `http` block.
    """
    system.require(why_not())
    with system.scratch() as folder:
        ports = list(ports)
        log = folder / "nginx.log"
        proxy = Proxy(processes.free_port(ports), folder / "nginx.conf", folder / "upstream.conf", program)
        servers = "".join(f"    server 127.0.0.1:{port} max_fails=0;  # a node\n" for port in ports)
        proxy.upstream.write_text(f"upstream inference {{\n{servers}    keepalive 4;\n}}\n")
        folders = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        passing = _TLS.format(ca, tls.NAME) if ca else "proxy_pass http://inference;"
        proxy.config.write_text(_CONFIG.format(port=proxy.port, folders=folders, passing=passing, more=more))
        time.sleep(_PAUSE_BEFORE_START)
        with system.spawn(log, *proxy.command) as daemon:
            try:
                processes.wait_until(lambda: system.alive(daemon, log) and _has_worker(daemon.pid), "nginx's worker")
                yield proxy
            finally:
                daemon.terminate()
