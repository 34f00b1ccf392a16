"""A stand-in for the nodes' processes, ports and HTTP. Their files and state folders are real."""

import json
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from ansible_collections.bi100.fleet.plugins.module_utils._base import procs
from ansible_collections.bi100.fleet.plugins.module_utils._base.errors import Failure
from ansible_collections.bi100.fleet.plugins.module_utils._base.machine import Machine
from ansible_collections.bi100.fleet.plugins.module_utils._base.procs import Process
from ansible_collections.bi100.fleet.plugins.module_utils._serving import ports
from ansible_collections.bi100.fleet.plugins.module_utils._serving.client import Client

from tests.support import toy

FIRST_PID = 5_000_000  # above any that Linux gives


@dataclass
class Server:
    process: Process
    command: list
    env: dict
    started: float
    loaded: str  # its code, as it was at its start

    @property
    def port(self):
        return int(self.command[-1])

    @property
    def code(self):
        """Its code as it is on disk now."""
        return Path(self.env["PYTHONPATH"], toy.CORE).read_text()

    @property
    def release(self):
        """The value that the toy's patch gave LIMIT, and any TOY_MOOD."""
        return self.loaded.split()[2] + self.env.get("TOY_MOOD", "")


class SimulatedMachine:
    """`before_change` is called ahead of each start and stop, and `dies` tells whether a server exits at once."""

    def __init__(self, before_change, dies):
        self.before_change, self.dies = before_change, dies
        self.servers, self.started, self._answers = {}, 0, {}

    def start(self, command, env):
        self.before_change()
        self.started += 1
        server = Server(Process(FIRST_PID + self.started, 1), list(command), dict(env), time.time(), "")
        server.loaded = server.code
        if not self.dies(server):
            self.servers[server.process.pid] = server

    def at(self, port):
        return next((server for server in self.servers.values() if server.port == port), None)

    def _end(self, processes, *_, **__):
        for process in processes:
            self.before_change()
            self.servers.pop(process.pid, None)

    def _run(self, command, context, stdin=b"", timeout=0):
        """Only the question where a package is installed goes to a real Python, and only once."""
        if not stdin:
            return subprocess.CompletedProcess(command, 0, b"", b"")
        question = stdin, context.env["PYTHONPATH"]
        if question not in self._answers:
            env = {"PYTHONPATH": context.env["PYTHONPATH"]}
            self._answers[question] = subprocess.run(
                [command[0], "-SB", "-"], input=stdin, env=env, capture_output=True
            )
        return self._answers[question]

    def _lines(self, port):
        if not self.at(port):
            raise Failure(f"Nothing answers on port {port}.")
        return 200, [(0, json.dumps({"data": [{"id": "toy"}]}).encode())]

    def install(self, monkeypatch):
        def of_process(read):
            return lambda process, *_: read(self.servers[process.pid]) if process.pid in self.servers else read(_GONE)

        patch = monkeypatch.setattr
        patch(procs, "everyone", lambda: [server.process for server in self.servers.values()])
        patch(procs, "find", lambda pid: self.servers[pid].process if pid in self.servers else None)
        patch(procs, "end", self._end)
        patch(ports, "listener", lambda _, port: self.at(port) and self.at(port).process)
        patch(ports, "free", lambda *_: None)
        patch(Process, "command", of_process(lambda server: server.command))
        patch(Process, "environment", of_process(lambda server: server.env))
        patch(Process, "started_at", of_process(lambda server: server.started))
        patch(Process, "ending", of_process(lambda server: server is _GONE))
        patch(Process, "directory", lambda _: "/")
        patch(Process, "network", lambda _: "the machine's")
        patch(Process, "status", lambda *_: ["0"])
        patch(Machine, "spawn", lambda _, command, context, **streams: self.start(command, context.env))
        patch(Machine, "run", lambda _, *arguments, **options: self._run(*arguments, **options))
        patch(Client, "wants_key", lambda *_: False)
        patch(Client, "_connect", None)  # so that nothing reaches a real port
        patch(Client, "lines", lambda client, *_, **__: self._lines(client.port))


_GONE = Server(Process(0, 0), [], {}, 0, "")
