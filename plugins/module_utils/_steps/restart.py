"""Whether a node must go through a restart, and why. Nothing here touches a disk."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class NodeState:
    """What the plan saw of a node. The defaults are those of a node that is as it should be."""

    interrupted: bool = False  # a patching transaction wasn't finished
    lost: bool = False  # patched files were replaced, as by a reinstall
    changed_files: int = 0
    managed: bool = True  # we start and stop the wanted server
    restores_over_our_server: bool = False  # a server that we started runs, and a kept release is to be restored
    listening: bool = True
    loading: bool = False
    healthy: bool = True
    same_image: bool = True
    same_files: bool = True
    as_wanted: bool = True  # the server runs the wanted files with the wanted launch
    same_model: bool = True
    needs_probe: bool = False


def reasons(state: NodeState) -> list[str]:
    """Return why the node must be restarted, or an empty list if it needn't be."""
    return _main_reasons(state) or _fallback_reason(state)


def _main_reasons(state: NodeState) -> list[str]:
    """Return the reasons that are always named."""
    causes = []
    if state.interrupted:
        causes.append("a transaction was interrupted")
    if state.lost:
        causes.append("its patches were lost")
    if state.changed_files:
        causes.append("1 file changes" if state.changed_files == 1 else f"{state.changed_files} files change")
    if not state.managed and state.restores_over_our_server:
        # That release has no server for us to start, so ours must stop.
        causes.append("nothing served before")
    if state.managed and not state.loading:
        if not state.listening:
            causes.append("no server runs")
        elif not state.healthy:
            causes.append("the server fails /health")
    if not state.same_model:
        causes.append("its model's files change")
    return causes


def _fallback_reason(state: NodeState) -> list[str]:
    """Return at most one reason, for a node that has none of the main reasons.

    Only the first that applies is named, because it usually causes the ones below it.
    """
    if state.managed and not state.same_image:
        return ["its image changes"]
    if state.managed and not state.as_wanted:
        return ["its settings change" if state.same_files else "it runs other files"]
    if state.needs_probe:
        return ["its kernels must be probed"]
    return []
