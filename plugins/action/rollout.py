"""The decisions of a rollout that need more than one node's view."""

import contextlib
from dataclasses import replace
from pathlib import Path

from ansible.utils.display import Display

from ..module_utils._base.errors import Refusal
from ..module_utils._base.names import MAINTENANCE
from ..plugin_utils._actions import inventory, live, notify
from ..plugin_utils._actions.action import Action, Result, is_brief
from ..plugin_utils._reporting import report, tables
from ..plugin_utils._rollout import approval, floors, holder, policy, undo
from ..plugin_utils._rollout.state import Error, HostRun, Phase, Schedule, some
from ..plugin_utils._rollout.waves import Member

FLOOR = "bi100_min_serving"


class ActionModule(Action):
    _requires_connection = False

    def act(self) -> Result:
        names = ("undo", "outside", "waves", "wave", "confirmed", "failure", "look")
        spec = {"decide": {"choices": names, "required": True}, "answer": {}, "failure": {"type": "dict"}}
        self.validate_argument_spec(spec)
        return dict(getattr(self, f"_{self.args['decide']}")())

    def _hosts(self) -> list[HostRun]:
        return [self.ledger.host(str(name)) for name in self.variables["ansible_play_hosts_all"]]

    def _undo(self) -> Result:
        hosts = [host for host in self._hosts() if host.wishes.rollback_to == "previous"]
        try:
            undoing = undo.choose({host.name: host.past for host in hosts if not host.error})
            unread = [host.name for host in hosts if host.error]
            since = undoing.rollout.time if undoing.rollout else 0
            if unread and undoing.rollout and (later := report.changed_since(self.report_dir(), since, unread)):
                raise Refusal(
                    f"The last rollout changed only {some(later)}, which can't be read. To undo the one before it on "
                    "the other nodes, name them with --limit."
                )
        except Refusal as refusal:
            undoing = undo.Undoing(refusal=str(refusal))
        self.ledger.save_undoing(undoing)
        return {}

    def _floors(self, hosts: list[HostRun]) -> tuple[tuple[floors.Floor, ...], list[HostRun]]:
        """The floors that bear on the hosts that need a change, and the hosts outside the run that they count."""
        pending = {host.name for host in hosts if host.survey.pending}
        values = {host.name: host.wishes.min_serving for host in hosts}
        fleet = {*values, *map(str, self.variables["groups"].get("inference", ()))}
        groups = inventory.groups_that_set(FLOOR, self._task, self._loader, fleet) if pending else []
        if not pending or not floors.of(values, groups):
            return (), []
        outside = [self.ledger.host(name) for name in sorted(fleet - values.keys())]
        for at, host in enumerate(outside):
            wishes, given = self.read_wishes(host.name), FLOOR in self.variables["hostvars"][host.name]
            outside[at] = replace(host, wishes=wishes)
            values[host.name] = wishes.min_serving if given else hosts[0].wishes.min_serving  # as from the play's vars
        found = tuple(floor for floor in floors.of(values, groups) if floor.hosts & pending)
        return found, [host for host in outside if any(host.name in floor.hosts for floor in found)]

    def _outside(self) -> Result:
        """Only a host without a balancer that we can read must be asked itself."""
        with contextlib.suppress(Refusal):  # `waves` says so
            return {"hosts": [host.name for host in self._floors(self._hosts())[1] if not host.wishes.seats]}
        return {"hosts": []}

    def _waves(self) -> Result:
        hosts = policy.with_clashes(self._hosts())
        for host in filter(lambda host: host.error, hosts):
            self.ledger.save_host(host)
        locks = ((host, host.survey.lock) for host in hosts if host.survey.lock)
        stale = [host.name for host, lock in locks if host.wishes.unlock or holder.has_ended(lock)]
        schedule, halt = Schedule(tuple(host.name for host in hosts)), ""
        try:
            found, outside = self._floors(hosts)
            seats = {host.name: host.wishes.seats for host in (*hosts, *outside) if host.wishes.seats}
            schedule = replace(policy.schedule(hosts, found, list(map(self._outsider, outside))), seats=seats)
            if schedule.waves:
                policy.check_start(hosts, stale)
        except Refusal as refusal:
            halt = f"{refusal} No node was drained."
        self.ledger.begin(schedule, halt)
        halt = self._objection(hosts) or halt
        go = bool(schedule.waves or stale) and not halt and not self._task.check_mode  # `stale`: to clear those locks
        self.ledger.begin(replace(schedule, go=go), halt)
        Display().display(tables.plan(self.report(), is_brief()))
        if go and schedule.waves:
            live.watch(self)
            notify.once(self, notify.STARTED)
        return {"go": go}

    def _objection(self, hosts: list[HostRun]) -> str:
        """Why the run isn't that of the plan in `bi100_plan`."""
        try:
            for path in {host.wishes.plan for host in hosts if host.wishes.plan}:
                approval.check(approval.read(Path(path).absolute()), self.report())
        except Refusal as refusal:
            return f"{refusal} No node was drained."
        return ""

    def _outsider(self, host: HostRun) -> Member:
        seats = host.wishes.seats
        serving = all(seat.among(self.ledger.serving(seat)) for seat in seats) if seats else host.serving
        return Member(host.name, serving=serving, outside=True)

    def _wave(self) -> Result:
        schedule = self.ledger.schedule()
        number = schedule.number(self.host)
        for name in schedule.waves[number - 1] if number else ():
            if self.ledger.host(name).phase is not Phase.DONE:  # as when Ansible lost it in a site's own hook
                self.ledger.halt(f"{name} didn't finish its upgrade.")
        go = not self.ledger.halted()
        if go and number == schedule.canary + 1 and self.record.job != MAINTENANCE:
            notify.once(self, notify.CANARY)
        confirm = go and schedule.confirm and number == schedule.canary + 1
        return {"go": go, "confirm": confirm, "soak": schedule.soak if number == schedule.canary else 0}

    def _confirmed(self) -> Result:
        if str(self.args.get("answer", "")).strip().lower() not in ("yes", "y"):
            self.ledger.halt("Nobody confirmed the waves after the canary. Run again to go on.")
        return {"go": not self.ledger.halted()}

    def _failure(self) -> Result:
        host = self.record.failing(Error.of(self.masked(self.args.get("failure", {}))))
        remedy = policy.remedy(host)
        self.ledger.save_host(replace(host, remedy=remedy))
        self.ledger.halt(f"{self.host} failed.")
        return {"remedy": remedy.value}

    def _look(self) -> Result:
        return {"go": self.record.arrived}
