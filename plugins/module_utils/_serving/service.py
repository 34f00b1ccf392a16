"""The server on one port: what runs there, and stopping and starting it."""

from __future__ import annotations

import shlex
import time
from dataclasses import asdict, dataclass, replace
from typing import Any

from .._base import procs, redact
from .._base.errors import Failure, Refusal
from .._base.machine import Machine
from .._base.procs import Process
from .._base.store import Store
from . import ports
from .client import Client
from .launch import MARKER, Launch, without_key
from .managers.process import Commands, Manager, is_engine
from .managers.systemd import DropIn, Unit

MANAGERS = {"process": Manager, "commands": Commands, "systemd": Unit, "systemd_drop_in": DropIn}
_NOTHING_RUNS: dict[str, Any] = {"server": None, "processes": [], "loading": False}
_CLOCK_SLACK = 0.02  # a process's start is known to one clock tick


@dataclass(frozen=True)
class Running:
    """What serves now. `generation` and `launch` are None where we can't be sure."""

    process: Process | None = None
    ours: bool = False  # started by us, or by the manager that the inventory names
    loading: bool = False
    generation: str | None = None
    launch: str | None = None

    def runs(self, generation: str, launch: Launch) -> bool:
        return (self.generation, self.launch) == (generation, launch.identity())


class Service:
    """`launch` is the wanted one. The record holds the last one that we started."""

    def __init__(self, machine: Machine, store: Store, launch: Launch, address: str) -> None:
        self.machine, self.store, self.launch, self.address = machine, store, launch, address
        self.manager = self._manager(launch)
        self.client = Client(address, launch.port, launch.key())

    def _manager(self, launch: Launch) -> Manager:
        return MANAGERS.get(launch.manager, Manager)(self.machine, launch, self.store.folder)

    def _record(self) -> dict[str, Any]:
        record = self.store.load("running")
        return record if record.get("boot_id") == procs.boot_id() else {**record, **_NOTHING_RUNS}

    def last_launch(self) -> Launch:
        record = self._record()
        return Launch(**record["launch"]) if "launch" in record else self.launch

    def holder(self, port: int) -> Process | None:
        return ports.listener(self.address, port)

    def listener(self) -> Process | None:
        return self.holder(self.launch.port) or self.holder(self.last_launch().port)

    def processes(self, server: Process | None) -> set[Process]:
        recorded = [Process(*each) for each in self._record()["processes"]]
        return procs.family([*recorded, server] if server else recorded, self.manager.marker)

    def observe(self, on_disk: str, committed: float) -> Running:
        """`on_disk` is the committed generation, and `committed` the time at which its files were written."""
        record, server, last = self._record(), self.listener(), self.last_launch()
        manager = self._manager(last)
        ours = bool(server) and any(each.owns(server) for each in (manager, self.manager) if server)
        if record["loading"] and (ours or (not server and manager.running())):
            return Running(server, True, True, record["generation"], last.identity())
        if not server:
            return Running()
        if record.get("server") == [server.pid, server.start]:
            return Running(server, True, False, record["generation"], last.identity())
        started = server.started_at() + _CLOCK_SLACK
        same = started > record.get("started", started) and (ours or self._started_like(server, last))
        return Running(server, ours, False, on_disk if started > committed else None, last.identity() if same else None)

    def _started_like(self, server: Process, launch: Launch) -> bool:
        found = self.found_launch(server)
        return (found.command, found.dir) == (launch.command, launch.dir) and launch.env.items() <= found.env.items()

    def found_launch(self, server: Process) -> Launch:
        """How to bring back a server that we didn't start."""
        env = {name: value for name, value in server.environment().items() if name != MARKER}
        seen = without_key(server.command(), env)
        if self.launch.manager in ("systemd_drop_in", "commands") and self.manager.owns(server):
            return replace(self.launch, **seen, found=True)
        return Launch(**seen, dir=server.directory(), user=server.status("Uid")[0], port=self.launch.port, found=True)

    def check_may_stop(self, running: Running, take_over: bool) -> None:
        server = running.process
        if server and not running.ours:
            holder = f"Port {self.launch.port} is held by process {server.pid} ({describe(server)})"
            if not is_engine(server):
                raise Refusal(f"{holder}, which is no inference server. Stop it, or choose another port.")
            if not take_over:
                raise Refusal(f"{holder}, which we didn't start. Set bi100_service_take_over=true to replace it.")

    def stop(self, timeout: float) -> bool:
        """End the server and every worker that outlived it. Returns whether there was any."""
        server, last = self.listener(), self._manager(self.last_launch())
        members = self.processes(server)
        if members:  # noted first, for the run that resumes this one and finds only orphans
            noted = [[each.pid, each.start] for each in members]
            self.store.save(
                "running", {**self._record(), "boot_id": procs.boot_id(), "processes": noted, "loading": False}
            )
        for manager in {type(each): each for each in (self.manager, last)}.values():
            manager.stop(timeout)
        procs.end(members | self.processes(None), timeout, server)
        return bool(members)

    def start(self, generation: str) -> None:
        self._wait_for_port()
        last = self.last_launch()
        if (last.manager, last.unit) != (self.launch.manager, self.launch.unit):
            self._manager(last).retire()
        record = {"generation": generation, "launch": asdict(self.launch), "boot_id": procs.boot_id()}
        self.store.save("running", {**record, **_NOTHING_RUNS, "started": time.time(), "loading": True})
        self.manager.start()

    def wait_until_healthy(self, timeout: float) -> None:
        started = time.monotonic()
        try:
            while not self.client.healthy():
                if not self.manager.running():
                    raise Failure("The server exited while starting.")
                waited = time.monotonic() - started
                if waited > timeout:
                    raise Failure(f"The server didn't answer /health within {timeout:g} s (bi100_load_timeout).")
                time.sleep(min(2, 0.2 + waited / 100))
        except Failure as failure:
            raise self.with_log(failure) from None
        server = self.holder(self.launch.port)
        if not server or not self.manager.owns(server):
            raise Failure(f"Port {self.launch.port} answers, but not for our server: {server and describe(server)}.")
        members = [[each.pid, each.start] for each in self.processes(server)]
        up = {"server": [server.pid, server.start], "processes": members, "loading": False}
        self.store.save("running", {**self._record(), **up})

    def with_log(self, failure: Failure) -> Failure:
        log = redact.text(self.manager.log(), redact.secrets_in(self.launch.env))
        tail = "\n".join(line[:400] for line in log.splitlines()[-25:])
        return Failure(f"{failure} The end of its log:\n{tail}" if tail else str(failure), **failure.details)

    def _wait_for_port(self) -> None:
        holder = self.holder(self.launch.port)
        if holder:
            raise Failure(f"Port {self.launch.port} is held by process {holder.pid} ({describe(holder)}).")
        ports.free(self.address, self.launch.port)


def describe(process: Process) -> str:
    return redact.text(shlex.join(process.command()))[:600]
