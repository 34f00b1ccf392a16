"""Stop and start a node's server, each only where it is needed."""

from __future__ import annotations

from .._serving.launch import without_key
from .server import Server


def stop(server: Server, check_mode: bool) -> bool:
    # The declared launch needs no plan, so a server can be stopped whatever state its files are in. Without a command,
    # only the plan tells whether the server is ours to stop.
    declared = server.node.declared
    service = server.service if declared.manager == "process" and not declared.command else server.service_for(declared)
    if service.launch.manager == "none" and service.last_launch().manager == "none":
        return False
    running = service.observe("", 0)
    service.check_may_stop(running, server.settings["service_take_over"])
    if check_mode:
        return bool(service.processes(running.process))
    if running.process:
        server.store.save("seen", {"command": without_key(running.process.command(), {})["command"]})
    return service.stop(server.settings["stop_timeout"])


def start(server: Server, check_mode: bool) -> bool:
    if not server.managed:
        return False
    service, running = server.service, server.running()
    service.manager.check()
    current = running.runs(server.on_disk, server.launch)
    if current and not running.loading:
        return False
    if not current:
        stop(server, check_mode)
    if not check_mode:
        if not current:
            server.prepare_runtime()
            service.start(server.on_disk)
        service.wait_until_healthy(server.settings["load_timeout"])
    return True
