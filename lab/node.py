"""One node of the lab: a folder laid out like a machine with the vendor's SDK, CoreX, and its server."""

import hashlib
import http.client
import json
import os
import shlex
import shutil
import subprocess
import sysconfig
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab import processes, trees, virtual
from lab.cache import CACHE, ROOT, cached
from lab.device import own_packages
from plugins.module_utils._base import procs

# This variable holds the node's folder in every process of the node's server, whoever started it.
MARKER = "BI100_LAB_NODE"
SITE = "usr/local/corex/lib64/python3/dist-packages"
BIN = "usr/local/corex/bin"
PYTHON = "usr/local/bin/python3"  # only on a node that runs a site's command
SERVED_NAME = "llm"
SITE_PACKAGES = ROOT / "requirements/envs/site.txt"


def install(root: Path, device: str = "cpu", tree: Path | None = None, limit: int | None = None) -> dict[str, str]:
    """Install vLLM under `root` at the paths that CoreX uses, and return the environment that runs it.

    That is `tree`, or else the lab's imitation of the vendor's build. `limit` is the virtual device's longest decode.
    """
    corex = root / "usr/local/corex-3.2.3"
    (corex / "lib64").mkdir(parents=True)
    (corex / "lib").symlink_to("lib64")
    corex.with_name("corex").symlink_to(corex.name)
    site = trees.real(root / SITE, tree) if tree else trees.vendor(root / SITE, bytecode=True)
    return virtual.install(site, device, limit)


def add_python(root: Path, python: str) -> None:
    """Give the node an interpreter of its own, whose pip writes only to the node's packages.

    It imports from the node's packages first, then from those of `SITE_PACKAGES`, and then from this interpreter's.
    """
    prefix = root / "usr/local"
    site = root / SITE
    shared = _site_packages(python)
    subprocess.run([python, "-m", "venv", "--without-pip", prefix], check=True)
    (venv_site,) = prefix.glob("lib/python*/site-packages")
    shutil.rmtree(venv_site)
    venv_site.symlink_to(os.path.relpath(site, venv_site.parent))
    (site / "lab.pth").write_text(f"{shared}\n{sysconfig.get_path('purelib')}\n")
    # Users' patch scripts edit transformers, also outside a capture, so the node needs its own copy from the start.
    own_packages.take("transformers", site, [str(shared)])
    for name in ("pip", "pip3"):
        (prefix / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(root / PYTHON))} -m pip "$@"\n')
        (prefix / "bin" / name).chmod(0o755)


def _site_packages(python: str) -> Path:
    """Return a shared folder with the packages of `SITE_PACKAGES`, which are installed on first use."""

    def download(folder: Path) -> None:
        command = [python, "-m", "pip", "install", "--no-deps", "--target", str(folder), "-r", str(SITE_PACKAGES)]
        pip = subprocess.run(command, capture_output=True, text=True)
        if pip.returncode:
            raise RuntimeError(f"pip could not install {SITE_PACKAGES}:\n{pip.stderr}")

    recipe = hashlib.sha256(SITE_PACKAGES.read_bytes()).hexdigest()[:12]
    return cached(CACHE / "trees" / f"site-packages-{recipe}-{sysconfig.get_python_version()}", download)


def add_script(root: Path, python: str) -> None:
    """Write the `vllm` command, as pip would write it for `python`."""
    script = root / BIN / "vllm"
    script.parent.mkdir(exist_ok=True)
    script.write_text(f'#!{python}\nfrom vllm.scripts import main\n\nif __name__ == "__main__":\n    main()\n')
    script.chmod(0o755)


@dataclass
class Node:
    name: str
    folder: Path
    vars: dict[str, Any]  # its host variables; `Lab.save` writes changes to the inventory

    @property
    def site(self) -> Path:
        return self.folder / SITE

    @property
    def log(self) -> Path:
        return self.folder / "by-hand.log"

    @property
    def port(self) -> int:
        command = self.vars["bi100_service_command"]
        return int(command[command.index("--port") + 1])

    @property
    def environment(self) -> dict[str, str]:
        return {"PATH": os.defpath, "LANG": "C.UTF-8", **self.vars["bi100_env"]}

    def pids(self) -> list[int]:
        """Return the ids of the processes that serve for this node."""
        return processes.with_variable(MARKER, str(self.folder))

    def launch(self) -> subprocess.Popen[bytes]:
        """Start the server as an operator would by hand. It outlives this process."""
        processes.wait_until(lambda: processes.can_bind(self.port), f"port {self.port} of {self.name} to be free", 75)
        with self.log.open("wb") as log:
            return subprocess.Popen(
                self.vars["bi100_service_command"],
                cwd=self.vars["bi100_service_dir"],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait(self, server: subprocess.Popen[bytes]) -> None:
        """Wait until a launched server is healthy. If it exits first, raise with the end of its log."""

        def ready() -> bool:
            if server.poll() is not None:
                tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-25:])
                raise RuntimeError(f"the server of {self.name} exited while starting. The end of {self.log}:\n{tail}")
            return self.healthy()

        processes.wait_until(ready, f"{self.name} to serve; see {self.log}", 600)

    def start(self) -> None:
        self.wait(self.launch())

    def stop(self) -> None:
        """Kill the server with its workers.

        Workers are also found as its descendants, since one that renames itself hides its environment, with the node's
        marker.
        """
        members: set[procs.Process] = set()

        def alive() -> list[int]:
            members.update(procs.family(members, (MARKER, str(self.folder))))
            return [member.pid for member in members if member.alive() and member.pid != os.getpid()]

        processes.kill(alive)

    def healthy(self) -> bool:
        try:
            return self.request("/health")[0] == 200
        except (OSError, http.client.HTTPException):
            return False

    def complete(self, prompt: str | list[int], **options: object) -> dict[str, Any]:
        """Return the greedy completion of `prompt`, with log-probabilities.

        With the lab's usual flags, this request kills a server that is still unpatched.
        """
        body = {"model": SERVED_NAME, "prompt": prompt, "max_tokens": 4, "temperature": 0, "logprobs": 1, **options}
        status, answer = self.request("/v1/completions", body)
        if status != 200:
            raise RuntimeError(f"{self.name} answered {status}: {answer!r}")
        return json.loads(answer)["choices"][0]

    def streamed_usage(self, prompt: str | list[int], max_tokens: int) -> dict[str, int]:
        """Stream a completion, and return the token counts in its last event."""
        body = {"model": SERVED_NAME, "prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True}
        _, events = self.request("/v1/completions", {**body, "stream": True, "stream_options": {"include_usage": True}})
        *_, usage_event, _done = events.split(b"data: ")
        return json.loads(usage_event)["usage"]

    def request(self, path: str, body: object = None) -> tuple[int, bytes]:
        """Send a GET, or with a `body` a POST of JSON. Return the status and the answer."""
        # The client closes the connection, not the server. Otherwise it would stay in TIME_WAIT on the server's port,
        # and block a restart for a minute.
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)) as connection:
            if body is None:
                connection.request("GET", path)
            else:
                connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()
