"""The decisions of a rollout that the controller makes alone. None runs a module on a node."""

import contextlib
import socket
from dataclasses import replace
from pathlib import Path

from ansible.utils.display import Display

from ..module_utils._base.errors import Refusal
from ..module_utils._base.jobs import InMaintenance
from ..module_utils._base.text import first_few
from ..module_utils._base.vocabulary import ErrorCode, Goal
from ..module_utils._serving import command
from ..module_utils._serving.settings import words
from ..plugin_utils._actions import ending, live, notify, outside
from ..plugin_utils._actions.action import Action, Result, is_brief
from ..plugin_utils._reporting import stored, tables
from ..plugin_utils._rollout import absences, approval, cycle, holder, policy, undo
from ..plugin_utils._rollout.state import Error, HostRun, Json, Phase, Schedule

_PORT_TIMEOUT = 5


class ActionModule(Action):
    _requires_connection = False

    def act(self) -> Result:
        """Call the method that the task's argument `decide` names, such as `_waves` for `waves`."""
        names = ("undo", "absence", "outside", "waves", "wave", "confirmed", "turn", "failure", "ending")
        spec = {"decide": {"choices": names, "required": True}, "answer": {}, "failure": {"type": "dict"}}
        self.validate_argument_spec({**spec, "release": {"choices": list(Goal)}, "audit": {"type": "bool"}})
        return dict(getattr(self, f"_{self.args['decide']}")())

    def _hosts(self) -> list[HostRun]:
        return [self.ledger.host(str(name)) for name in self.variables["ansible_play_hosts_all"]]

    def _undo(self) -> Result:
        """Find the rollout that a rollback undoes, and store it, or the refusal, in the ledger for the hosts' plans."""
        hosts = [host for host in self._hosts() if host.options.rollback_to == "previous"]
        try:
            undoing = undo.choose({host.name: host.past for host in hosts if not host.error})
            unread = [host.name for host in hosts if host.error]
            since = undoing.rollout.time if undoing.rollout else 0
            if unread and undoing.rollout and (later := stored.changed_since(self.report_dir(), since, unread)):
                raise Refusal(
                    f"The last rollout changed only {first_few(later)}, which can't be read. To undo the one before "
                    "it on the other nodes, name them with --limit."
                )
        except Refusal as refusal:
            undoing = undo.Undoing(refusal=str(refusal))
        self.ledger.save_undoing(undoing)
        return {}

    def _absence(self) -> Result:
        """Clear an unreachable host's error, if it is in maintenance and the job leaves it there."""
        host = self.record
        if host.traits.in_maintenance is InMaintenance.STAYS and not host.traits.ends_stopped:
            with contextlib.suppress(Refusal, OSError):
                if marker := self._marker_that_holds():
                    self.ledger.save_host(cycle.excused(host, marker))
        return {}

    def _marker_that_holds(self) -> Json | None:
        """Return the note that the host is in maintenance, if it is seen to get no traffic."""
        in_reports = absences.recall(self.report_dir(), self.host)
        if self.record.standing:
            beside = self.ledger.kept(self.host, "absence")
            return absences.borne_out_by_balancer(self.record.standing, beside, in_reports)
        return in_reports.marker if in_reports and not self._answers_on(in_reports.port) else None

    def _answers_on(self, port: int | None) -> bool:
        """Return whether the host takes a connection on `port`. Without `port`, its settings give the port."""
        settings = self.read_settings("bi100_service_port", "bi100_service_command")
        given = words(settings["bi100_service_command"], "service_command")
        port = port or settings["bi100_service_port"] or command.port(given) or command.DEFAULT_PORT
        address = self._templar.template(self.variables.get("ansible_host", self.host))
        with contextlib.suppress(OSError), socket.create_connection((str(address), port), _PORT_TIMEOUT):
            return True
        return False

    def _outside(self) -> Result:
        """List the hosts outside --limit to ask: whether they serve, or which rollout a returning node has missed."""
        hosts = self._hosts()
        counted = []
        with contextlib.suppress(Refusal):  # `_waves` reports the same refusal later
            _, in_floors = outside.floors_of(self, hosts)
            counted = [host.name for host in in_floors if not host.options.balancers_tell_all]
        return {"hosts": list(dict.fromkeys([*counted, *outside.peers(self, hosts)]))}

    def _waves(self) -> Result:
        """Divide the nodes that need a change into waves, show the plan, and return whether the run may go on.

        The schedule and any halt are stored in the ledger. If there are waves to run, this also starts the live report
        and posts the notification `started`.
        """
        hosts = policy.with_clashes(self._hosts())
        for host in hosts:
            if host.error:
                self.ledger.save_host(host)
        locks = ((host, host.survey.lock) for host in hosts if host.survey.lock)
        stale = [host.name for host, lock in locks if host.options.unlock or holder.has_ended(lock)]
        schedule = Schedule(tuple(host.name for host in hosts))
        halt = None
        try:
            schedule = self._schedule(hosts)
            if schedule.waves:
                policy.check_start(hosts, stale)
        except Refusal as refusal:
            halt = _before_any_drain(refusal)
        self.ledger.begin(schedule, halt)
        halt = self._plan_mismatch(hosts) or halt
        # A run that changes no node still clears up after a killed one.
        left_over = stale or any(self.ledger.kept(host.name, "weights") for host in hosts)
        go = bool(schedule.waves or left_over) and not halt and not self._task.check_mode
        self.ledger.begin(replace(schedule, go=go), halt)
        Display().display(tables.plan(self.report(), is_brief()))
        if go and schedule.waves:
            live.watch(self)
            notify.post_once(self, notify.STARTED)
        return {"go": go}

    def _schedule(self, hosts: list[HostRun]) -> Schedule:
        """Return the run's waves, with what the hosts outside the run add to its floors and its peers."""
        floors, counted = outside.floors_of(self, hosts)
        peers = [*hosts, *map(self.ledger.host, outside.peers(self, hosts))]
        return replace(
            policy.schedule(hosts, floors, [outside.member(self, host) for host in counted]),
            seats={host.name: host.options.seats for host in (*hosts, *counted) if host.options.seats},
            caught_up=undo.caught_up(hosts, peers),
        )

    def _plan_mismatch(self, hosts: list[HostRun]) -> Error | None:
        """Return an error if this run differs from the reviewed plan in `bi100_plan`, and else None."""
        try:
            for path in {host.options.plan for host in hosts if host.options.plan}:
                approval.check(approval.read(Path(path).absolute()), self.report())
        except Refusal as refusal:
            return replace(_before_any_drain(refusal), code=ErrorCode.PLAN_OUTDATED)
        return None

    def _wave(self) -> Result:
        """Return whether this host's wave may begin, whether to ask for confirmation first, and how long it soaks.

        The run is halted if the previous wave didn't finish. After the canary, the notification `canary_passed` is
        posted.
        """
        schedule = self.ledger.schedule()
        number = schedule.number(self.host)
        previous_wave = schedule.waves[number - 1] if number else ()
        for name in previous_wave:
            if self.ledger.host(name).phase is not Phase.DONE:  # such as a host lost during a user's task
                self.ledger.halt(f"{name} didn't finish its upgrade.")
        go = not self.ledger.halted()
        follows_the_canary = go and number == schedule.canary + 1
        if follows_the_canary and not self.record.traits.ends_stopped:
            notify.post_once(self, notify.CANARY)
        soak = schedule.soak if number == schedule.canary else 0
        return {"go": go, "confirm": follows_the_canary and schedule.confirm, "soak": soak}

    def _confirmed(self) -> Result:
        """Halt the run unless the operator answered yes."""
        if str(self.args.get("answer", "")).strip().lower() not in ("yes", "y"):
            self.ledger.halt("Nobody confirmed the waves after the canary. Run again to go on.")
        return {"go": not self.ledger.halted()}

    def _turn(self) -> Result:
        """Set which release a comparison starts and measures next, from the task's argument `release`."""
        self.ledger.save_host(replace(self.record, on_trial=self.args["release"] == Goal.INVENTORY))
        return {}

    def _failure(self) -> Result:
        """Halt the run, and say what to do about this host."""
        host = cycle.failing(self.record, Error.of(self.masked(self.args.get("failure", {}))))
        remedy = cycle.remedy(host)
        self.ledger.save_host(replace(host, remedy=remedy))
        self.ledger.halt(f"{self.host} failed.")
        return {"remedy": remedy.value}

    def _ending(self) -> Result:
        """List the hosts that must fail, ahead of the report."""
        return {"failing": list(ending.failures(self, ending.last_report(self, bool(self.args.get("audit")))))}


def _before_any_drain(refusal: Refusal) -> Error:
    return Error(refusal.code, f"{refusal} No node was drained.", refused=True)
