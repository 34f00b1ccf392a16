"""The decisions of a rollout that need more than one node's view."""

from dataclasses import replace

from ansible.utils.display import Display

from ..module_utils._base.errors import Refusal
from ..plugin_utils._actions.action import Action, Result
from ..plugin_utils._reporting import report, tables
from ..plugin_utils._rollout import holder, policy, waves
from ..plugin_utils._rollout.state import Error, HostRun, Phase, Schedule


class ActionModule(Action):
    _requires_connection = False

    def act(self) -> Result:
        choices = {"waves": self._waves, "wave": self._wave, "confirmed": self._confirmed, "failure": self._failure}
        spec = {"decide": {"choices": list(choices), "required": True}, "answer": {}, "failure": {"type": "dict"}}
        self.validate_argument_spec(spec)
        return choices[self.args["decide"]]()

    def _waves(self) -> Result:
        hosts = policy.with_clashes([self.ledger.host(str(name)) for name in self.variables["ansible_play_hosts_all"]])
        for host in filter(lambda host: host.error, hosts):
            self.ledger.save_host(host)
        ended = [host.name for host in hosts if host.survey.lock and holder.has_ended(host.survey.lock)]
        schedule, halt = Schedule(tuple(host.name for host in hosts)), ""
        try:
            schedule = self._divide(schedule, hosts)
            settings = self.read_settings("bi100_skip_refused", "bi100_unlock")
            if schedule.waves:
                stale = schedule.hosts if settings["bi100_unlock"] else ended
                policy.check_start(hosts, settings["bi100_skip_refused"], stale)
        except Refusal as refusal:
            halt = f"{refusal} No node was drained."
        go = bool(schedule.waves or ended) and not halt and not self._task.check_mode  # `ended`: to clear those locks
        self.ledger.begin(replace(schedule, go=go), halt)
        Display().display(tables.plan(self.report()))
        return {"go": go}

    def _divide(self, schedule: Schedule, hosts: list[HostRun]) -> Schedule:
        settings = self.read_settings("bi100_waves", "bi100_min_serving", "bi100_soak", "bi100_confirm")
        floor = waves.floor(settings["bi100_min_serving"], len(hosts))
        return replace(
            schedule,
            waves=tuple(map(tuple, waves.divide(list(map(waves.member, hosts)), settings["bi100_waves"], floor))),
            floor=floor,
            servers={host.name: host.standing.server for host in hosts if host.standing},
            soak=settings["bi100_soak"],
            confirm=settings["bi100_confirm"],
        )

    def _wave(self) -> Result:
        schedule = self.ledger.schedule()
        number = schedule.number(self.host)
        for name in schedule.waves[number - 1] if number else ():
            if self.ledger.host(name).phase is not Phase.DONE:  # as when Ansible lost it in a site's own hook
                self.ledger.halt(f"{name} didn't finish its upgrade.")
        go = not self.ledger.halted()
        # The report that is left if this wave never ends: the controller is killed, or Ansible loses all its hosts.
        report.write(self.report(begun=schedule.wave(self.host) if go else ()), self.report_dir())
        return {"go": go, "confirm": go and number == 1 and schedule.confirm, "soak": 0 if number else schedule.soak}

    def _confirmed(self) -> Result:
        if str(self.args.get("answer", "")).strip().lower() not in ("yes", "y"):
            self.ledger.halt("Nobody confirmed the waves after the canary. Run again to go on.")
        return {"go": not self.ledger.halted()}

    def _failure(self) -> Result:
        host = self.record.failing(Error.of(self.args.get("failure", {})))
        remedy = policy.remedy(host)
        self.ledger.save_host(replace(host, remedy=remedy))
        self.ledger.halt(f"{self.host} failed.")
        return {"remedy": remedy.value}
