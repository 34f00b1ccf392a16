"""Other servers that run from a node's files. No file may change under one."""

from __future__ import annotations

from dataclasses import replace

from .._base import procs
from .._base.errors import Refusal
from .._base.procs import Process
from .._base.vocabulary import ErrorCode
from .._serving import census
from .._serving.launch import MARKER
from .._serving.service import RunningRecord, describe
from .node import Node


def own_processes(node: Node) -> set[Process]:
    service = node.present
    return service.processes(service.listener() or service.loader())


def others(node: Node) -> list[Process]:
    """Return the top process of each other server that imports one of the node's installs."""
    names_a_server = node.declared.managed and not node.declared.blank
    if not (names_a_server or RunningRecord.read(node.store).launch):
        return []  # only files are patched here, and restarts are the site's own affair
    engines = {each for each in procs.everyone() if census.engine_of(each.command()) or MARKER in each.environment()}
    foreign = engines - own_processes(node) if engines else set()
    sharing = {each.pid: each for each in foreign if node.place.runs_from(each, node.plan)}
    return [each for _, each in sorted(sharing.items()) if each.parent not in sharing]


def name_of(process: Process) -> str:
    """Return a name that no process of another machine has."""
    return f"{procs.boot_id()}/{process.pid}/{process.start}"


def described(process: Process) -> str:
    return f"process {process.pid} ({describe(process)})"


def check_none_would_be_changed(node: Node) -> None:
    """Refuse to patch under another server. The plan has seen to that, but one may have started or failed to stop."""
    wanted = replace(node, planning=True)
    found = others(wanted)
    if found and wanted.plan.changed_paths():
        raise Refusal(
            f"Its files would change under another server that runs from them: {described(found[0])}.",
            code=ErrorCode.SHARED_INSTALL,
        )
