"""The server on one port: what runs there, and stopping and starting it."""

from __future__ import annotations

import contextlib
import os
import shlex
import time
from dataclasses import dataclass, replace
from typing import Callable, Collection, Iterator

from .._base import logs, procs, redact, waiting
from .._base.errors import Failure, Refusal
from .._base.machine import Machine
from .._base.procs import Process
from .._base.settings import fill
from .._base.store import Store
from . import command, ports
from .census import is_engine
from .client import Client
from .launch import MARKER, Launch
from .managers.manager import Manager
from .settings import Trust

_WHICH = "import shutil, sys; sys.exit(not shutil.which(sys.argv[1]))"
_CLOCK_SLACK = 0.02  # a process's start is known to one clock tick


@dataclass(frozen=True)
class Running:
    """What serves now. `generation` and `launch` are None where we can't be sure."""

    process: Process | None = None
    ours: bool = False  # started by us, or by the manager that the inventory names
    loading: bool = False
    generation: str | None = None
    launch: Launch | None = None

    def runs(self, generation: str, launch: Launch) -> bool:
        return self.generation == generation and self.launch is not None and self.launch.matches(launch)


@dataclass(frozen=True)
class RunningRecord:
    """The last start that we made. Processes are given by id and start time."""

    generation: str | None = None
    launch: Launch | None = None
    started: float | None = None
    loading: bool = False
    server: Process | None = None
    processes: Collection[Process] = ()

    @classmethod
    def read(cls, store: Store) -> RunningRecord:
        data = store.load("running")
        live = data if data.get("boot_id") == procs.boot_id() else {}
        parts = {
            "launch": data.get("launch") and Launch.load(data["launch"]),
            "loading": live.get("loading", False),
            "server": live.get("server") and Process(*live["server"]),
            "processes": tuple(Process(*each) for each in live.get("processes", ())),
        }
        return fill(cls, {**data, **parts})

    def write(self, store: Store) -> None:
        start = {**vars(self), "launch": self.launch.dump()} if self.launch else {"loading": False}
        server = self.server and [self.server.pid, self.server.start]
        processes = [[each.pid, each.start] for each in self.processes]
        store.save("running", {**start, "boot_id": procs.boot_id(), "server": server, "processes": processes})


class Service:
    """`launch` is the wanted one, and `manager_of` gives any launch's manager."""

    _log_start = ""  # where the log stood when we started the server, until it has answered

    def __init__(
        self,
        manager_of: Callable[[Launch], Manager],
        store: Store,
        launch: Launch,
        address: str,
        trust: Trust | None = None,
    ) -> None:
        self._manager, self.store, self.launch, self.address = manager_of, store, launch, launch.address or address
        self.manager = manager_of(launch)
        self.client = Client(self.address, launch.port, launch.api_keys(), trust or Trust())

    def last_client(self) -> Client:
        """For the server that runs, whose port may not be the wanted one. It has no key."""
        return replace(self.client, port=self.last_launch().port, keys=())

    def _record(self) -> RunningRecord:
        return RunningRecord.read(self.store)

    def last_launch(self) -> Launch:
        return self._record().launch or self.launch

    def holder(self, port: int) -> Process | None:
        return ports.listener(self.address, port)

    def listener(self) -> Process | None:
        server = self.holder(self.launch.port)
        earlier = None if server else self.holder(self.last_launch().port)
        return server or (earlier if earlier and not self._neighbour(earlier) else None)

    def loader(self) -> Process | None:
        """A server for our port that doesn't listen yet. Linux lists no socket that is only bound."""
        port, wanted = self.launch.port, self.launch.server_command
        found = (each for each in procs.everyone() if command.will_serve(each.command(), port, wanted))
        return min(filter(self._near, found), key=lambda each: (each.start, each.pid), default=None)

    def _near(self, process: Process) -> bool:
        return process.network() == own_network()

    def _neighbour(self, server: Process) -> str:
        """The state folder of another inventory host, if we started this server for that one."""
        folder = server.environment().get(MARKER, "")
        return folder if folder not in ("", self.manager.marker[1]) and os.path.isdir(folder) else ""

    def endpoint(self) -> str:
        """Equal for two hosts whose servers can't both listen."""
        return f"{procs.boot_id()}/{own_network()}/{self.launch.port}"

    def processes(self, server: Process | None) -> set[Process]:
        recorded = self._record().processes
        return procs.family([*recorded, server] if server else recorded, self.manager.marker)

    def observe(self, on_disk: str, committed: float) -> Running:
        """`on_disk` is the committed generation, and `committed` the time at which its files were written."""
        record, server, last = self._record(), self.listener(), self.last_launch()
        manager = self._manager(last)
        ours = bool(server) and any(each.owns(server) for each in (manager, self.manager) if server)
        if record.loading and (ours or (not server and manager.running())):
            return Running(server, True, True, record.generation, last)
        if not server:
            loader = self.loader()
            return Running(loader, manager.owns(loader) or self.manager.owns(loader), True) if loader else Running()
        if record.server == server:
            return Running(server, True, False, record.generation, last)
        started = server.started_at() + _CLOCK_SLACK
        same = started > (record.started or started) and (ours or self._started_like(server, last))
        return Running(server, ours, False, on_disk if started > committed else None, last if same else None)

    def _started_like(self, server: Process, launch: Launch) -> bool:
        found = self.manager.found_launch(server)
        return (found.command, found.dir) == (launch.command, launch.dir) and launch.env.items() <= found.env.items()

    def check_may_stop(self, running: Running, take_over: bool) -> None:
        server = running.process
        if server and not running.ours and not server.ending():
            how = "is about to be taken" if running.loading else "is held"
            holder = f"Port {self.launch.port} {how} by process {server.pid} ({describe(server)})"
            if self._neighbour(server):
                raise Refusal(
                    f"{holder}, which serves for the host whose state is in {self._neighbour(server)}. Give each host "
                    "a port of its own."
                )
            if not is_engine(server):
                raise Refusal(f"{holder}, which is no inference server. Stop it, or choose another port.")
            if not take_over:
                raise Refusal(f"{holder}, which we didn't start. Set bi100_service_take_over=true to replace it.")

    def check_program(self, machine: Machine, python: str) -> None:
        """Refuse a command that can't be run, which a start would only find after the old server has stopped."""
        launch = self.launch
        starter = launch.start_command if launch.manager == "commands" else launch.command
        for program in () if launch.found else starter[:1]:
            if machine.run([python, "-I", "-c", _WHICH, program], launch.context()).returncode:
                raise Refusal(
                    f"The server's command begins with {program}, which the service can't run from {launch.dir} with "
                    "its PATH. Check that it exists and is executable."
                )

    def stop(self, timeout: float) -> bool:
        """End the server and every worker that outlived it. Returns whether there was any."""
        server, last = self.listener() or self.loader(), self._manager(self.last_launch())
        members = self.processes(server)
        if members:  # noted first, for the run that resumes this one and finds only orphans
            replace(self._record(), processes=members, loading=False).write(self.store)
        for manager in {type(each): each for each in (self.manager, last)}.values():
            manager.stop(timeout)
        procs.end(members | self.processes(None), timeout, server)
        return bool(members)

    def start(self, generation: str | None) -> None:
        self._wait_for_port()
        last = self.last_launch()
        if (last.manager, last.unit) != (self.launch.manager, self.launch.unit):
            self._manager(last).retire()
        RunningRecord(generation, self.launch, time.time(), loading=True).write(self.store)
        self._log_start = self.manager.next_log_position()
        self.manager.start()

    def amend(self, launch: Launch) -> None:
        """What starting a wrapper has shown of its launch."""
        replace(self._record(), launch=launch).write(self.store)

    @contextlib.contextmanager
    def peek(self, timeout: float) -> Iterator[Process]:
        """Start the server only until its command line shows, which is before it touches a card."""
        before, deadline = set(procs.everyone()), time.monotonic() + timeout
        self.start(None)
        found: list[Process] = []
        try:
            while not found:
                new = (each for each in procs.everyone() if each not in before and command.of_process(each.command()))
                found = sorted(filter(self.manager.owns, new), key=lambda each: (each.start, each.pid))
                if not found and (self.client.healthy() or not self.manager.running() or time.monotonic() > deadline):
                    raise self.with_log(
                        Failure("The server's command started no vLLM. If it runs one in its own way, set bi100_model.")
                    )
                time.sleep(0.05)
            yield found[0]
        finally:
            members = procs.family(found)
            self.stop(5)
            procs.end(members, 5)

    def wait_until_healthy(self, timeout: float) -> Process:
        started = time.monotonic()
        try:
            while not self.client.healthy():
                if not self.manager.running():
                    raise Failure("The server exited while starting.")
                waited = time.monotonic() - started
                if waited > timeout:
                    raise Failure(f"The server didn't answer /health within {timeout:g} s (bi100_load_timeout).")
                waiting.say(lambda: "".join(self._log()[-1:]))
                time.sleep(min(2, 0.2 + waited / 100))
        except Failure as failure:
            raise self.with_log(failure) from None
        self._log_start = ""
        server = self.holder(self.launch.port)
        if not server or not self.manager.owns(server):
            raise Failure(f"Port {self.launch.port} answers, but not for our server: {server and describe(server)}.")
        replace(self._record(), server=server, processes=self.processes(server), loading=False).write(self.store)
        return server

    def _log(self) -> list[str]:
        shareable = self.manager.shareable_log(self._log_start, from_start=True)
        log = redact.text(shareable, redact.secrets_in(self.launch.env, self.launch.server_command))
        return [line[:400] for line in logs.without_polls(log).rstrip().splitlines()[-25:]]

    def with_log(self, failure: Failure) -> Failure:
        tail = "\n".join(self._log())
        return Failure(f"{failure} The end of its log:\n{tail}" if tail else str(failure), **failure.details)

    def _wait_for_port(self) -> None:
        holder = self.holder(self.launch.port)
        if holder:
            raise Failure(f"Port {self.launch.port} is held by process {holder.pid} ({describe(holder)}).")
        ports.free(self.address, self.launch.port)


def own_network() -> str:
    return Process(os.getpid(), 0).network()


def describe(process: Process) -> str:
    return redact.text(shlex.join(process.command()))[:600]
