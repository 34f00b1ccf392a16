"""A rollout's decisions. Nothing here touches a disk or a node."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from ...module_utils._base.errors import Failure, Refusal
from ...module_utils._base.names import held_message
from . import waves
from .state import Error, HostRun, Phase, Remedy, Schedule


def some(names: Sequence[str], shown: int = 5) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if names[shown:] else "")


def with_clashes(hosts: Sequence[HostRun]) -> list[HostRun]:
    """The hosts, with a refusal for those that share an install and want different things of it."""
    found = {host.name: host for host in hosts}
    for group in waves.sharing([waves.member(host) for host in hosts]):
        names = [member.name for member in group]
        if len({(found[name].survey.state_dir, found[name].survey.generation) for name in names}) > 1:
            message = f"{' and '.join(names)} share an install, so they need the same patches and bi100_state_dir."
            found |= {name: found[name].failing(Error("refusal", message)) for name in names}
    return list(found.values())


def check_start(hosts: Sequence[HostRun], skip_refused: bool, stale: Collection[str]) -> None:
    """Whether a run that has work may begin. `stale` are the hosts whose lock may be taken."""
    refused = [host.name for host in hosts if host.error]
    if refused and not skip_refused:
        raise Refusal(f"The plan failed for {some(refused, 10)}. Mend that, or set bi100_skip_refused=true.")
    for host in hosts:
        if host.survey.lock and host.name not in stale:
            raise Refusal(held_message(vars(host.survey.lock)))


def check_floor(host: HostRun, schedule: Schedule, serving: Collection[str]) -> None:
    """Just before a drain, since nodes may have gone down after the plan. `serving` is the balancer's list."""
    if host.phase is Phase.LOCKED and host.standing and host.standing.up:
        wave = schedule.wave(host.name)
        left = sum(server in serving for name, server in schedule.servers.items() if name not in wave)
        if left < schedule.floor:
            raise Failure(f"This wave would leave {left} nodes serving, under bi100_min_serving ({schedule.floor}).")


def check_siblings(host: HostRun, wave: Iterable[HostRun]) -> None:
    """Servers that share an install pass or fail together, since a rollback changes the files of both."""
    for other in () if host.error else wave:
        if other.error and set(other.survey.shares) & set(host.survey.shares):
            raise Failure(f"{other.name}, which shares this install, failed.")


def remedy(host: HostRun) -> Remedy:
    """What becomes of a host that has just failed."""
    if host.remedy:
        return host.remedy
    if not host.begun or (host.error and (host.error.final or host.error.kind in ("unreachable", "settings"))):
        return Remedy.LEAVE
    if host.phase > Phase.DRAINED:
        return Remedy.ROLL_BACK
    return Remedy.LEAVE if host.survey.resumed else Remedy.RETURN  # only the drain failed


def outcome(host: HostRun, check_mode: bool) -> tuple[str, str]:
    """The report's word for the host, and its message."""
    if error := host.error:
        after = f"\nThe rollback failed too: {host.rollback_error}" if host.rollback_error else ""
        message = f"{'The node is out of service. ' * host.out_of_service}{error.message}{after}"
        if host.reached == "last_good" and host.remedy is not Remedy.RETURN:
            return "rolled_back", message
        refused = error.kind == "refusal" and not host.begun
        return "unreachable" if error.kind == "unreachable" else "refused" if refused else "failed", message
    if host.survey.pending and not host.reached:
        if host.begun:
            return "failed", "The run ended in the middle of this node's upgrade. Run the same command to resume."
        return "not_reached", "; ".join(host.survey.reasons)
    if not host.shown:
        return "not_reached", ""
    if not (host.survey.pending or host.patched):
        return "unchanged", ""
    if check_mode:
        return "not_reached", "would change"
    return "rolled_back" if host.reached == "rollback" else "upgraded", ""
