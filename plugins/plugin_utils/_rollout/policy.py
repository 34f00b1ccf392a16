"""A rollout's decisions. Nothing here touches a disk or a node."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from ...module_utils._balancers.base import Serving
from ...module_utils._balancers.instances import as_stored
from ...module_utils._base.errors import Failure, Refusal
from ...module_utils._base.names import MAINTENANCE, RESTART, RETURN, UNINSTALL, held_message
from . import undo, waves
from .floors import Floor
from .state import Error, HostRun, Phase, Remedy, Schedule, Seat, some


def with_clashes(hosts: Sequence[HostRun]) -> list[HostRun]:
    """The hosts, with a refusal for those that want one port, or different things of one install."""
    found = {host.name: host for host in hosts}
    for group in waves.sharing([waves.member(host) for host in hosts]):
        names = [member.name for member in group]
        if len({(found[name].survey.state_dir, found[name].survey.generation) for name in names}) > 1:
            message = f"{' and '.join(names)} share an install, so they need the same patches and bi100_state_dir."
            found |= {name: found[name].failing(Error("refusal", message)) for name in names}
    by_endpoint: dict[str, list[str]] = {}
    for host in hosts:
        by_endpoint.setdefault(host.survey.endpoint or host.name, []).append(host.name)
    for names in filter(lambda names: names[1:], by_endpoint.values()):
        message = f"{' and '.join(names)} are on one machine and use one port. Give each server a port of its own."
        found |= {name: found[name].failing(Error("refusal", message)) for name in names}
    return list(found.values())


def schedule(hosts: Sequence[HostRun], floors: Sequence[Floor] = (), outside: Sequence[waves.Member] = ()) -> Schedule:
    """The waves. They soak as long, and ask as much, as any of their hosts wishes."""
    members = [*map(waves.member, hosts), *outside]
    pending = [host for host in hosts if host.survey.pending and not host.error]
    sizes = {tuple(host.wishes.waves): host.name for host in pending}
    if len(sizes) > 1:
        raise Refusal(
            f"bi100_waves differs between {' and '.join(sizes.values())}, and a run has one order of waves. "
            "Set it for the whole fleet, or roll one group at a time with --limit."
        )
    divided = tuple(map(tuple, waves.divide(members, next(iter(sizes)), floors))) if pending else ()
    parked = frozenset(member.name for member in members if member.parked or member.leaves)
    staying = [host for host in pending if host.job != MAINTENANCE]
    return Schedule(
        tuple(host.name for host in hosts),
        divided,
        rollout=undo.continued(hosts),
        floors=tuple(floors),
        serving=frozenset(member.name for member in members if member.serving),
        parked=parked,
        canary=next((at for at, wave in enumerate(divided) if not parked.issuperset(wave)), 0),
        soak=max((host.wishes.soak for host in staying), default=0),
        confirm=any(host.wishes.confirm for host in staying),
    )


def check_start(hosts: Sequence[HostRun], stale: Collection[str]) -> None:
    """Whether a run that has work may begin. `stale` are the hosts whose lock may be taken."""
    refused = [host.name for host in hosts if host.error and not host.wishes.skip_refused]
    if refused:
        raise Refusal(f"The plan failed for {some(refused, 10)}. Mend that, or set bi100_skip_refused=true.")
    for host in hosts:
        if host.survey.lock and host.name not in stale:
            raise Refusal(held_message(vars(host.survey.lock)))


def check_floor(host: HostRun, schedule: Schedule, own: Seat, now: Serving) -> None:
    """Just before a drain, since nodes may have gone down after the plan. `now` is what that seat's balancer shows."""
    if not (schedule.floors and host.phase is Phase.LOCKED and host.standing and host.standing.up):
        return
    upgraded = {name for wave in schedule.waves[: schedule.number(host.name)] for name in wave} - schedule.parked
    shown = {name: seat for name, seats in schedule.seats.items() for seat in seats if seat.balancer == own.balancer}
    serving = {name for name, seat in shown.items() if seat.among(now)} | ((schedule.serving | upgraded) - shown.keys())
    for floor in schedule.floors:
        left = len(floor.hosts & serving.difference(schedule.wave(host.name)))
        if host.name in floor.hosts and left < floor.least:
            where = f" in {' at '.join(own.balancer)}" if schedule.seats[host.name][1:] else ""
            raise Failure(f"This wave would leave {left} nodes serving{where}, under {floor}.")


def was_kept_out(host: HostRun) -> bool:
    """Whether a balancer that has the host in service at its return must have taken it back by itself."""
    return host.phase is Phase.CHANGING


def check_returned(host: HostRun) -> None:
    """At the end of the run, the balancer must show the host as it stood before."""
    if host.arrived and (standing := host.standing):
        if host.stood and not as_stored(host.stood, standing.states):
            raise Failure(f"At the end of the run the balancer has it as {standing.states}, and not as {host.stood}.")
        if host.should_be_up and not (standing.up or standing.parked):
            raise Failure("At the end of the run the balancer takes it for down.")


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
    if host.phase > Phase.DRAINED:  # after a restart there is nothing else to go back to
        return Remedy.ROLL_BACK if host.job != RESTART or host.phase is Phase.RETURNED else Remedy.LEAVE
    return Remedy.LEAVE if host.survey.resumed else Remedy.RETURN  # only the drain failed


def outcome(host: HostRun, check_mode: bool) -> tuple[str, str]:
    """The report's word for the host, and its message."""
    if error := host.error:
        after = f"\nThe rollback failed too: {host.rollback_error}" if host.rollback_error else ""
        message = f"{'The node is out of service. ' * host.out_of_service}{error.message}{after}"
        if host.arrived and host.remedy and host.reached == "last_good" and not host.rollback_error:
            return "rolled_back", message
        refused = error.kind == "refusal" and not host.begun
        return "unreachable" if error.kind == "unreachable" else "refused" if refused else "failed", message
    if host.survey.pending and not host.reached:
        if host.begun:
            return "failed", "The run ended in the middle of this node's upgrade. Run the same command to resume."
        return "not_reached", "; ".join(host.survey.reasons)
    if not host.shown:
        return "not_reached", ""
    if not (host.survey.pending or host.patched or host.shown.get("removed")):
        return "unchanged", ""
    if check_mode:
        return "not_reached", "would change"
    words = {RESTART: "restarted", MAINTENANCE: "stopped", RETURN: "returned", UNINSTALL: "uninstalled"}
    return words.get(host.job, "rolled_back" if host.reached == "rollback" else "upgraded"), ""
