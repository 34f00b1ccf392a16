"""Find other servers that run from a node's files, since no file may change under a running server."""

from __future__ import annotations

from dataclasses import replace

from .._base import procs
from .._base.errors import Refusal
from .._base.procs import Process
from .._base.vocabulary import ErrorCode
from .._serving import list_servers
from .._serving.launch import MARKER
from .._serving.service import RunningRecord, describe
from .node import Node


def own_processes(node: Node) -> set[Process]:
    """Return the processes of the node's own server."""
    service = node.present
    return service.processes(service.listener() or service.loader())


def others(node: Node) -> list[Process]:
    """Return the top process of each other server that imports one of the node's installs."""
    names_a_server = node.declared.managed and not node.declared.blank
    if not (names_a_server or RunningRecord.read(node.store).launch):
        return []  # we only patch files on this node, and the user restarts the servers
    engines = {process for process in procs.everyone() if _belongs_to_a_server(process)}
    foreign = engines - own_processes(node) if engines else set()
    sharing = {process.pid: process for process in foreign if node.place.runs_from(process, node.plan)}
    return [process for _, process in sorted(sharing.items()) if process.parent not in sharing]


def _belongs_to_a_server(process: Process) -> bool:
    """Return whether a process runs an engine, or was started by us."""
    return bool(list_servers.engine_of(process.command())) or MARKER in process.environment()


def name_of(process: Process) -> str:
    """Return a name that no process of another machine has."""
    return f"{procs.boot_id()}/{process.pid}/{process.start}"


def described(process: Process) -> str:
    return f"process {process.pid} ({describe(process)})"


def check_none_would_be_changed(node: Node) -> None:
    """Refuse to patch files from which another server runs.

    The plan has checked this too, but a server may have started since, or failed to stop.
    """
    wanted = replace(node, planning=True)
    other_servers = others(wanted)
    if other_servers and wanted.plan.changed_paths():
        raise Refusal(
            f"Its files would change under another server that runs from them: {described(other_servers[0])}.",
            code=ErrorCode.SHARED_INSTALL,
        )
