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
from . import command, ports, sglang_key
from .client import Client
from .launch import MARKER, Launch
from .list_servers import is_engine, wait_behind_wrapper
from .managers.manager import Manager
from .settings import Trust

_WHICH = "import shutil, sys; sys.exit(not shutil.which(sys.argv[1]))"
_CLOCK_SLACK = 0.02  # seconds; Linux rounds a process's start time to a clock tick


@dataclass(frozen=True)
class Running:
    """The server that runs now, if there is one.

    `generation` is the hash of the patched files that it loaded, and `launch` is how it was started. Each is None if we
    can't be sure of it.
    """

    process: Process | None = None
    ours: bool = False  # started by us, or by the manager that the inventory names
    loading: bool = False
    generation: str | None = None
    launch: Launch | None = None

    def runs(self, generation: str, launch: Launch) -> bool:
        """Return whether this server is known to run that generation, started by that launch."""
        return self.generation == generation and self.launch is not None and self.launch.matches(launch)


@dataclass(frozen=True)
class RunningRecord:
    """The stored record of the last time that we started the server. A process is stored as its id and start time."""

    generation: str | None = None
    launch: Launch | None = None
    started: float | None = None
    loading: bool = False
    server: Process | None = None
    processes: Collection[Process] = ()

    @classmethod
    def read(cls, store: Store) -> RunningRecord:
        """Return the stored record. Its processes are left out if the machine has booted since."""
        data = store.load("running")
        of_this_boot = data if data.get("boot_id") == procs.boot_id() else {}
        parts = {
            "launch": data.get("launch") and Launch.load(data["launch"]),
            "loading": of_this_boot.get("loading", False),
            "server": of_this_boot.get("server") and Process(*of_this_boot["server"]),
            "processes": tuple(Process(*ids) for ids in of_this_boot.get("processes", ())),
        }
        return fill(cls, {**data, **parts})

    def write(self, store: Store) -> None:
        start = {**vars(self), "launch": self.launch.dump()} if self.launch else {"loading": False}
        server = self.server and [self.server.pid, self.server.start]
        processes = [[process.pid, process.start] for process in self.processes]
        store.save("running", {**start, "boot_id": procs.boot_id(), "server": server, "processes": processes})


class Service:
    """Observes, stops and starts the server on one port.

    `launch` is the launch that should run. `manager_of` returns the manager for any launch, since the server that runs
    now may have been started by another manager.
    """

    _log_start = ""  # the log's position at our start of the server; cleared once it answers /health

    def __init__(
        self,
        manager_of: Callable[[Launch], Manager],
        store: Store,
        launch: Launch,
        address: str,
        trust: Trust | None = None,
    ) -> None:
        self._manager = manager_of
        self.store = store
        self.launch = launch
        self.address = launch.address or address
        self.manager = manager_of(launch)
        self.client = Client(self.address, launch.port, launch.api_keys(), trust or Trust())

    def last_client(self) -> Client:
        """Return a client without a key for the server that runs, whose port may not be the wanted one."""
        return replace(self.client, port=self.last_launch().port, keys=())

    def _record(self) -> RunningRecord:
        return RunningRecord.read(self.store)

    def last_launch(self) -> Launch:
        """Return the launch that we last started, or the wanted one if we have started none."""
        return self._record().launch or self.launch

    def port_owner(self, port: int) -> Process | None:
        """Return the process that listens on a port of the server's address."""
        return ports.listener(self.address, port)

    def listener(self) -> Process | None:
        """Return the process that listens on the wanted port, or else the one on the port of our last start.

        A process on the last port doesn't count if it is another inventory host's server.
        """
        if server := self.port_owner(self.launch.port):
            return server
        earlier = self.port_owner(self.last_launch().port)
        if earlier and not self._neighbour(earlier):
            return earlier
        return None

    def loader(self) -> Process | None:
        """Return a server that is still loading and will listen on our port, or None.

        It is found by its command, because Linux lists no socket that is bound but not yet listening.
        """
        for process in procs.oldest_first(procs.everyone()):
            will_serve = command.will_serve(process.command(), self.launch.port, self.launch.server_command)
            if will_serve and self._may_be_our_server(process):
                return process
        return None

    def _may_be_our_server(self, process: Process) -> bool:
        """Return whether a process is in the network namespace in which our server would listen."""
        return process.network() == own_network()

    def _neighbour(self, server: Process) -> str:
        """Return the state folder of the other inventory host for which we started this server, or "" if none."""
        folder = server.environment().get(MARKER, "")
        return folder if folder not in ("", self.manager.marker[1]) and os.path.isdir(folder) else ""

    def endpoint(self) -> str:
        """Return an id of the server's machine, network and port. Two hosts with equal ids would clash on the port."""
        return f"{procs.boot_id()}/{own_network()}/{self.launch.port}"

    def processes(self, server: Process | None) -> set[Process]:
        """Return `server`, the processes that we recorded or that have our marker variable, and their descendants."""
        recorded = self._record().processes
        return procs.family([*recorded, server] if server else recorded, self.manager.marker)

    def observe(self, disk_generation: str, written_at: float) -> Running:
        """Return which server runs now, whether it is ours, and what is known of its files and launch.

        `disk_generation` is the hash of the patched files that are on disk now, and `written_at` is the time at which
        they were written. For a server that we didn't start ourselves, that hash counts only if the server started
        after that time.
        """
        record = self._record()
        server = self.listener()
        last = self.last_launch()
        last_manager = self._manager(last)

        def is_ours(process: Process) -> bool:
            return last_manager.owns(process) or self.manager.owns(process)

        ours = server is not None and is_ours(server)
        if record.loading and (ours or (not server and last_manager.running())):
            return Running(server, ours=True, loading=True, generation=record.generation, launch=last)
        if not server:
            loader = self.loader()
            return Running(loader, ours=is_ours(loader), loading=True) if loader else Running()
        if record.server == server:
            return Running(server, ours=True, generation=record.generation, launch=last)
        started = server.started_at() + _CLOCK_SLACK
        started_after_ours = record.started and started > record.started
        same_launch = started_after_ours and (ours or self._started_like(server, last))
        generation = disk_generation if started > written_at else None
        return Running(server, ours=ours, generation=generation, launch=last if same_launch else None)

    def _started_like(self, server: Process, launch: Launch) -> bool:
        """Return whether a server has a launch's command and folder, and at least its variables."""
        actual = self.manager.found_launch(server)
        has_its_variables = launch.env.items() <= actual.env.items()
        return actual.command == launch.command and actual.dir == launch.dir and has_its_variables

    def check_may_stop(self, running: Running, take_over: bool) -> None:
        """Refuse to stop what we didn't start, unless it is an engine and `take_over` allows that."""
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
        """Refuse a command whose program can't be found. A start would notice only after the old server had stopped."""
        launch = self.launch
        starter = launch.start_command if launch.manager == "commands" else launch.command
        if launch.found or not starter:
            return
        program = starter[0]
        if machine.run([python, "-I", "-c", _WHICH, program], launch.context()).returncode:
            raise Refusal(
                f"The server's command begins with {program}, which the service can't run from {launch.dir} with "
                "its PATH. Check that it exists and is executable."
            )

    def stop(self, timeout: float) -> bool:
        """End the server and every worker that outlived it. Returns whether there was any."""
        server = self.listener() or self.loader()
        last_manager = self._manager(self.last_launch())
        members = self.processes(server)
        # Record the processes before stopping any. If this run is cut short, the next one can then find workers whose
        # server has gone.
        if members:
            replace(self._record(), processes=members, loading=False).write(self.store)
        if server:
            sglang_key.remove_link(server.pid, server.command())
        if type(self.manager) is not type(last_manager):
            self.manager.stop(timeout)
        last_manager.stop(timeout)
        procs.end(members | self.processes(server=None), timeout, server)
        return bool(members)

    def start(self, generation: str | None) -> None:
        """Wait for the port to be free, record the start, and have the manager start the server.

        If another manager or unit started the last server, that one is disabled first. This doesn't wait for the server
        to load.
        """
        self._wait_for_port()
        last = self.last_launch()
        if (last.manager, last.unit) != (self.launch.manager, self.launch.unit):
            self._manager(last).retire()
        RunningRecord(generation, self.launch, time.time(), loading=True).write(self.store)
        self._log_start = self.manager.next_log_position()
        self.manager.start()

    def amend(self, launch: Launch) -> None:
        """Replace the recorded launch, once running a wrapper script has shown more about its server."""
        replace(self._record(), launch=launch).write(self.store)

    @contextlib.contextmanager
    def peek(self, timeout: float) -> Iterator[Process]:
        """Start the server's command, yield the engine's process as soon as it appears, and then stop it again.

        This shows which command a wrapper script runs. The engine is stopped before it uses a card.
        """
        before = set(procs.everyone())
        self.start(generation=None)

        def new_servers() -> list[Process] | None:
            new = [process for process in procs.everyone() if process not in before]
            ours = [process for process in new if command.of_process(process.command()) and self.manager.owns(process)]
            return procs.oldest_first(ours) or None

        def may_still_start() -> bool:
            return not self.client.healthy() and self.manager.running()

        servers = None
        try:
            servers = wait_behind_wrapper(new_servers, may_still_start, timeout)
            if not servers:
                raise self.with_log(
                    Failure("The server's command started no vLLM. If it runs one in its own way, set bi100_model.")
                )
            yield servers[0]
        finally:
            members = procs.family(servers or ())
            self.stop(5)
            procs.end(members, 5)

    def wait_until_healthy(self, timeout: float) -> Process:
        """Wait until our server answers /health, record its processes, and return the one that listens."""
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
        server = self.port_owner(self.launch.port)
        if not server or not self.manager.owns(server):
            raise Failure(f"Port {self.launch.port} answers, but not for our server: {server and describe(server)}.")
        replace(self._record(), server=server, processes=self.processes(server), loading=False).write(self.store)
        return server

    def _log(self) -> list[str]:
        """Return the last lines of the log, without secrets or clients' text."""
        shareable = self.manager.shareable_log(self._log_start, from_start=True)
        log = redact.text(shareable, redact.secrets_in(self.launch.env, self.launch.server_command))
        return [line[:400] for line in logs.without_polls(log).rstrip().splitlines()[-25:]]

    def with_log(self, failure: Failure) -> Failure:
        """Return the failure with the end of the server's log added."""
        tail = "\n".join(self._log())
        return Failure(f"{failure} The end of its log:\n{tail}" if tail else str(failure), **failure.details)

    def _wait_for_port(self) -> None:
        """Wait until the port can be bound, and fail if a process holds it."""
        holder = self.port_owner(self.launch.port)
        if holder:
            raise Failure(f"Port {self.launch.port} is held by process {holder.pid} ({describe(holder)}).")
        ports.free(self.address, self.launch.port)


def own_network() -> str:
    """Return the name of this process's network namespace."""
    return Process(os.getpid(), start=0).network()


def describe(process: Process) -> str:
    """Return the start of a process's command line, without secrets."""
    return redact.text(shlex.join(process.command()))[:600]
