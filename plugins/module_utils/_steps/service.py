"""Stop and start a node's server, each only where it is needed."""

from __future__ import annotations

from .._serving.launch import without_key
from .node import Node


def stop(node: Node, check_mode: bool) -> bool:
    # Without a command, only the plan tells whether the server is ours to stop.
    service = node.service if node.declared.blank else node.place.service(node.declared)
    if not (service.launch.managed or service.last_launch().managed):
        return False
    running = service.observe("", 0)
    service.check_may_stop(running, node.place.settings.service_take_over)
    if check_mode:
        return bool(service.processes(running.process))
    if running.process:
        node.store.save("seen", {"command": without_key(running.process.command(), {})["command"]})
    return service.stop(node.place.settings.stop_timeout)


def start(node: Node, check_mode: bool) -> bool:
    if not node.launch.managed:
        return False
    service, running = node.service, node.running()
    service.manager.check()
    current = running.runs(node.on_disk, node.launch)
    if current and not running.loading:
        return False
    if not current:
        stop(node, check_mode)
    if not check_mode:
        if not current:
            node.runtime.prepare(node.launch.user)
            service.start(node.on_disk)
        service.wait_until_healthy(node.place.settings.load_timeout)
    return True
