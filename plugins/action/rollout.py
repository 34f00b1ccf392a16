"""The decisions of a rollout that need more than one node's view."""

from ansible.utils.display import Display

from ..module_utils._base.errors import Refusal
from ..module_utils._base.names import held_message
from ..plugin_utils._actions.action import Action, Result, note_failure
from ..plugin_utils._reporting import report, tables, wording
from ..plugin_utils._rollout import holder, waves
from ..plugin_utils._rollout.ledger import Record


class ActionModule(Action):
    _requires_connection = False

    def act(self) -> Result:
        choices = {"waves": self._waves, "wave": self._wave, "confirmed": self._confirmed, "failure": self._failure}
        spec = {"decide": {"choices": list(choices), "required": True}, "answer": {}, "failure": {"type": "dict"}}
        self.validate_argument_spec(spec)
        return choices[self.args["decide"]]()

    def _waves(self) -> Result:
        records = {str(name): self.ledger.host(name) for name in self.variables["ansible_play_hosts_all"]}
        schedule: Record = {"hosts": list(records), "waves": []}
        halt = ""
        try:
            schedule.update(self._divide(records))
            self._check_start(records, bool(schedule["waves"]))
        except Refusal as refusal:
            halt = str(refusal)
        work = bool(schedule["waves"]) or any(holder.has_ended(r["lock"]) for r in records.values() if r.get("lock"))
        schedule["go"] = (
            work and not halt and not self._task.check_mode
        )  # with no waves, only to clear a dead run's lock
        self.ledger.save_schedule(schedule)
        if halt:
            self.ledger.halt(f"{halt} No node was drained.")
        Display().display(tables.plan(self.report()))
        return {"go": schedule["go"]}

    def _divide(self, records: dict[str, Record]) -> Record:
        for group in waves.sharing([waves.member(name, record) for name, record in records.items()]):
            self._check_sharing({member.name: records[member.name] for member in group})
        settings = self.read_settings("bi100_waves", "bi100_min_serving", "bi100_soak", "bi100_confirm")
        floor = waves.floor(settings["bi100_min_serving"], len(records))
        members = [waves.member(name, record) for name, record in records.items()]
        return {
            "waves": waves.divide(members, settings["bi100_waves"], floor),
            "floor": floor,
            "servers": {name: record["balancer"]["server"] for name, record in records.items() if "balancer" in record},
            "soak": settings["bi100_soak"],
            "confirm": settings["bi100_confirm"],
        }

    def _check_sharing(self, group: dict[str, Record]) -> None:
        if len({(record.get("state_dir"), record.get("plan", {}).get("generation")) for record in group.values()}) > 1:
            message = f"{' and '.join(group)} share an install, so they need the same patches and bi100_state_dir."
            for name, record in group.items():
                note_failure(record, {"kind": "refusal", "msg": message})
                self.ledger.save_host(name, record)

    def _check_start(self, records: dict[str, Record], work: bool) -> None:
        settings = self.read_settings("bi100_skip_refused", "bi100_unlock")
        refused = [name for name, record in records.items() if "error" in record]
        if refused and work and not settings["bi100_skip_refused"]:
            names = wording.some(refused, 10)
            raise Refusal(f"The plan failed for {names}. Mend that, or set bi100_skip_refused=true.")
        for held in filter(None, (record.get("lock") for record in records.values())):
            if work and not (settings["bi100_unlock"] or holder.has_ended(held)):
                raise Refusal(held_message(held))

    def _wave(self) -> Result:
        schedule = self.ledger.schedule()
        number = next(at for at, wave in enumerate(schedule["waves"]) if self.host in wave)
        for name in schedule["waves"][number - 1] if number else ():
            if not self.ledger.host(name).get("done"):  # as when Ansible lost it in a site's own hook
                self.ledger.halt(f"{name} didn't finish its upgrade.")
        self._checkpoint(schedule["waves"][number])
        go = not self.ledger.halted()
        return {
            "go": go,
            "confirm": go and number == 1 and schedule["confirm"],
            "soak": 0 if number else schedule["soak"],
        }

    def _checkpoint(self, wave: list[str]) -> None:
        """The report that is left if this wave never ends: the controller is killed, or Ansible loses all its hosts."""
        so_far = self.report(begun=[] if self.ledger.halted() else wave)
        report.write(so_far, self.report_dir())

    def _confirmed(self) -> Result:
        if str(self.args.get("answer", "")).strip().lower() not in ("yes", "y"):
            self.ledger.halt("Nobody confirmed the waves after the canary. Run again to go on.")
        return {"go": not self.ledger.halted()}

    def _failure(self) -> Result:
        record, failure = self.record, self.args.get("failure", {})
        note_failure(record, failure)
        if "remedy" not in record:
            record["remedy"] = _remedy(record, failure)
        self.ledger.save_host(self.host, record)
        self.ledger.halt(f"{self.host} failed.")
        return {"remedy": record["remedy"]}


def _remedy(record: Record, failure: Result) -> str:
    hopeless = record["error"]["kind"] in ("unreachable", "settings") or failure.get("wedged")
    if hopeless or failure.get("locked_out") or not record.get("begun"):
        return "leave"
    if any(step["step"].startswith(("service", "patches")) for step in record["steps"]):
        return "roll_back"
    return "leave" if record.get("resumed") else "return"  # only the drain failed
