"""A rollout's decisions that concern more than one node. Nothing here touches a disk or a node."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from ...module_utils._balancers.base import Serving
from ...module_utils._balancers.instances import as_stored
from ...module_utils._base.errors import Failure, Refusal
from ...module_utils._base.names import held_message
from ...module_utils._base.text import first_few
from ...module_utils._base.vocabulary import ErrorCode
from . import cycle, undo, waves
from .floors import Floor
from .state import BackendSlot, Error, HostRun, Phase, Schedule


def with_clashes(hosts: Sequence[HostRun]) -> list[HostRun]:
    """Return the hosts, with a refusal entered for each that conflicts with another server on its machine."""
    by_name = {host.name: host for host in hosts}
    for clashes in (_different_patches, _one_port, _left_running):
        for name, refusal in list(clashes(list(by_name.values()))):
            by_name[name] = cycle.failing(by_name[name], Error.raised(refusal))
    return list(by_name.values())


def _different_patches(hosts: Sequence[HostRun]) -> Iterator[tuple[str, Refusal]]:
    """Yield the hosts that share an install, and want other patches or another state folder for it."""
    surveys = {host.name: host.survey for host in hosts}
    for group in waves.sharing([waves.member(host) for host in hosts]):
        names = [member.name for member in group]
        if len({(surveys[name].state_dir, surveys[name].generation) for name in names}) > 1:
            message = f"{' and '.join(names)} share an install, so they need the same patches and bi100_state_dir."
            yield from ((name, Refusal(message, code=ErrorCode.SHARED_INSTALL)) for name in names)


def _one_port(hosts: Sequence[HostRun]) -> Iterator[tuple[str, Refusal]]:
    """Yield the hosts whose servers would listen on the same port of one machine."""
    by_endpoint: dict[str, list[str]] = {}
    for host in hosts:
        by_endpoint.setdefault(host.survey.endpoint or host.name, []).append(host.name)
    for names in by_endpoint.values():
        if len(names) > 1:
            message = f"{' and '.join(names)} are on one machine and use one port. Give each server a port of its own."
            yield from ((name, Refusal(message)) for name in names)


def _left_running(hosts: Sequence[HostRun]) -> Iterator[tuple[str, Refusal]]:
    """Yield the hosts whose files would change under a server that the run doesn't stop."""
    changing = [host for host in hosts if host.survey.pending and not host.error]
    stopped = {process for host in changing for process in host.survey.processes}
    for host in changing:
        for server in host.survey.other_servers:
            if server["name"] not in stopped:
                message = (
                    f"Its files would change under another server that runs from them: {server['message']}. Servers "
                    "that share an install must change in one run, or the other must be in maintenance."
                )
                yield host.name, Refusal(message, code=ErrorCode.SHARED_INSTALL)


def schedule(hosts: Sequence[HostRun], floors: Sequence[Floor] = (), outside: Sequence[waves.Member] = ()) -> Schedule:
    """Return the run's schedule of waves.

    The soak is the longest that any changing host asks for, and the run asks for confirmation if any of them does.
    """
    members = [*map(waves.member, hosts), *outside]
    pending = [host for host in hosts if host.survey.pending and not host.error]
    sizes = {tuple(host.options.waves): host.name for host in pending}
    if len(sizes) > 1:
        raise Refusal(
            f"bi100_waves differs between {' and '.join(sizes.values())}, and a run has one order of waves. "
            "Set it for the whole fleet, or roll one group at a time with --limit."
        )
    divided: tuple[tuple[str, ...], ...] = ()
    if pending:
        (agreed_sizes,) = sizes
        divided = tuple(tuple(wave) for wave in waves.divide(members, agreed_sizes, floors))
    parked = frozenset(member.name for member in members if member.parked or member.leaves)
    will_serve = [host for host in pending if not (host.traits.ends_stopped or host.traits.compares)]
    return Schedule(
        tuple(host.name for host in hosts),
        divided,
        rollout=undo.continued(hosts),
        floors=tuple(floors),
        serving=frozenset(member.name for member in members if member.serving),
        parked=parked,
        canary=next((index for index, wave in enumerate(divided) if not parked.issuperset(wave)), 0),
        soak=max((host.options.soak for host in will_serve), default=0),
        confirm=any(host.options.confirm for host in will_serve),
    )


def check_start(hosts: Sequence[HostRun], stale: Collection[str]) -> None:
    """Refuse to start if a host's plan failed, or another run holds a lock. `stale` hosts' locks may be taken over."""
    refused = [host.name for host in hosts if host.error and not host.options.skip_refused]
    if refused:
        raise Refusal(f"The plan failed for {first_few(refused, 10)}. Fix that, or set bi100_skip_refused=true.")
    for host in hosts:
        if host.survey.lock and host.name not in stale:
            raise Refusal(held_message(vars(host.survey.lock)), code=ErrorCode.LOCKED)


def is_about_to_leave(host: HostRun) -> bool:
    """Return whether the host's first drain of this run is next, or under way."""
    return host.locked and host.phase in (Phase.LOCKED, Phase.DRAINED) and not host.error


def check_floor(host: HostRun, schedule: Schedule, own: BackendSlot, now: Serving) -> None:
    """Fail if draining the host's wave would take the fleet below a floor.

    `own` is the host's slot in one balancer, and `now` has the servers that serve there. This is checked just before a
    drain, since nodes may have gone down after the plan.
    """
    if not (schedule.floors and is_about_to_leave(host) and host.standing and host.standing.up):
        return
    upgraded = {name for wave in schedule.waves[: schedule.number(host.name)] for name in wave} - schedule.parked
    behind = {name: seat for name, seats in schedule.seats.items() for seat in seats if seat.balancer == own.balancer}
    serving_here = {name for name, seat in behind.items() if seat.among(now)}
    serving_elsewhere = (schedule.serving | upgraded) - behind.keys()
    serving = serving_here | serving_elsewhere
    for floor in schedule.floors:
        left = len(floor.hosts & serving.difference(schedule.wave(host.name)))
        if host.name in floor.hosts and left < floor.least:
            where = f" in {' at '.join(own.balancer)}" if len(schedule.seats[host.name]) > 1 else ""
            message = f"This wave would leave {left} nodes serving{where}, under {floor}."
            raise Failure(message, code=ErrorCode.BELOW_FLOOR)


def counted_on(host: HostRun, schedule: Schedule, own: BackendSlot, seen: Serving) -> Serving:
    """Return the servers in `seen` that the floor check relied on, and that must still serve at the host's drain."""
    if not schedule.floors:
        return {}
    wave = schedule.wave(host.name)
    seats = (seat for name, seats in schedule.seats.items() if name not in wave for seat in seats)
    staying = {seat.server for seat in seats if seat.balancer == own.balancer}
    return {pool: [server for server in servers if server in staying] for pool, servers in seen.items()}


def was_kept_out(host: HostRun) -> bool:
    """Return whether the host should still be drained at its return. If it isn't, the balancer put it back itself."""
    return host.phase is Phase.CHANGING


def astray_in_the_balancer(host: HostRun) -> str:
    """Return a message if, at the end of the run, the host's balancer state isn't restored or it is down. Else ""."""
    standing = host.standing
    if not (host.arrived and standing):
        return ""
    if host.states_before_drain and not as_stored(host.states_before_drain, standing.states):
        return f"At the end of the run the balancer has it as {standing.states}, and not as {host.states_before_drain}."
    if host.should_be_up and not (standing.up or standing.parked):
        return "At the end of the run the balancer takes it for down."
    return ""


def siblings(host: HostRun, others: Iterable[HostRun]) -> list[HostRun]:
    """Return the other hosts that run from one of this one's installs."""
    return [other for other in others if other.name != host.name and set(other.survey.shares) & set(host.survey.shares)]


def check_siblings(host: HostRun, wave: Iterable[HostRun]) -> None:
    """Fail if another server of the host's install has failed.

    Servers that share an install pass or fail together, since a rollback changes the files of both.
    """
    if host.error or host.runs_last_good:
        return
    for other in siblings(host, wave):
        if other.error:
            raise Failure(f"{other.name}, which shares this install, failed.", code=ErrorCode.SHARED_INSTALL)
