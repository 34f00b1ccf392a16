"""Stop and start a node's server, each only where it is needed."""

from __future__ import annotations

from dataclasses import replace

from .._base.errors import Failure
from .._serving import inputs
from .node import Node


def stop(node: Node, check_mode: bool) -> bool:
    """Stop the node's server, and return whether one ran."""
    # If the settings give no command, only the wanted launch shows whether we manage the server.
    service = node.service if node.declared.blank else node.present
    if not (service.launch.managed or service.last_launch().managed):
        return False
    # Only the process matters here, so no generation or commit time is passed.
    running = service.observe(disk_generation="", written_at=0)
    service.check_may_stop(running, node.place.settings.service_take_over)
    if check_mode:
        return bool(service.processes(running.process))
    if running.process and service.manager.the_sites_own and not node.store.load("seen").get("of"):
        # Store the live command, so that the probe needn't start the server just to see it.
        node.engine_config.note(running.process, node.engine_config.starter)
    return service.stop(node.place.settings.stop_timeout)


def start(node: Node, check_mode: bool) -> bool:
    """Start the wanted server and wait until it is healthy. Return False if there was nothing to do.

    A server that runs other files or another launch is stopped first. After a start through a wrapper, the engine's
    real command is stored.
    """
    if not node.launch.managed:
        return False
    service = node.service
    running = node.running()
    service.manager.check()
    runs_as_wanted = running.runs(node.on_disk, node.launch)
    if runs_as_wanted and not running.loading:
        return False
    if not runs_as_wanted:
        stop(node, check_mode)
    if check_mode:
        return True
    if not runs_as_wanted:
        node.runtime.prepare(node.launch.user)
        inputs.save(node.place.machine, node.store, node.launch)
        inputs.lend(node.store, node.launch)
        service.start(node.on_disk)
    try:
        process = service.wait_until_healthy(node.place.settings.load_timeout)
    except Failure as failure:
        raise Failure(" ".join([*node.not_restored(), str(failure)]), **failure.details) from None
    if not node.engine_config.direct:
        node.engine_config.note(process, node.engine_config.starter)
        if not node.release_to_restore:
            informed = replace(node)  # a copy has no cached properties, and so learns what the wrapper has run
            service.amend(informed.launch)
            informed.keep_answers()
            inputs.save(node.place.machine, node.store, informed.launch)
    return True
