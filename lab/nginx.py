"""A real nginx in front of servers on loopback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab import processes, system, tls

_CONFIG = """\
daemon off;
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log off;
    {folders}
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
_TLS = "proxy_pass https://inference; proxy_ssl_verify on; proxy_ssl_trusted_certificate {}; proxy_ssl_name {};"


@dataclass(frozen=True)
class Proxy:
    port: int
    config: Path
    upstream: Path

    @property
    def command(self) -> list[str]:
        return ["nginx", "-p", str(self.config.parent), "-c", str(self.config)]

    @property
    def settings(self) -> dict[str, str]:
        return {"bi100_nginx_upstream_file": str(self.upstream), "bi100_nginx_command": " ".join(self.command)}


def why_not() -> str | None:
    return system.lacking("nginx")


@contextmanager
def nginx(ports: Iterable[int], ca: Path | None = None) -> Iterator[Proxy]:
    """It never retries, so that a failed request shows. With `ca`, it speaks TLS to the servers."""
    system.require(why_not())
    with system.scratch() as folder:
        ports, log = list(ports), folder / "nginx.log"
        proxy = Proxy(processes.free_port(ports), folder / "nginx.conf", folder / "upstream.conf")
        servers = "".join(f"    server 127.0.0.1:{port} max_fails=0;  # a node\n" for port in ports)
        proxy.upstream.write_text(f"upstream inference {{\n{servers}    keepalive 4;\n}}\n")
        folders = " ".join(f"{each}_temp_path {each};" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        passing = _TLS.format(ca, tls.NAME) if ca else "proxy_pass http://inference;"
        proxy.config.write_text(_CONFIG.format(port=proxy.port, folders=folders, passing=passing))
        with system.spawn(log, *proxy.command) as daemon:
            try:
                children = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children")
                processes.wait_until(lambda: system.alive(daemon, log) and children.read_text(), "nginx's worker")
                yield proxy
            finally:
                daemon.terminate()
