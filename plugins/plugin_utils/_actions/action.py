"""What our action plugins share: read the host's settings, call the module, and enter the result in the ledger."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import time
from dataclasses import fields, replace
from itertools import chain
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ...module_utils._balancers import instances
from ...module_utils._base import redact
from ...module_utils._base.errors import Failure, Refusal
from ...module_utils._base.settings import Settings as NodeSettings
from ...module_utils._base.settings import fill
from ...module_utils._base.vocabulary import ErrorCode, Goal, Step
from .._inputs import ansible_internals, authority
from .._inputs.settings import HostSettings, plain
from .._inputs.specs import PREFIX, ROLES
from .._patches import catalog
from .._reporting import report
from .._rollout import absences, cycle, holder
from .._rollout.ledger import Ledger
from .._rollout.results import StepResult, Timing, reported_name
from .._rollout.state import BackendSlot, HostRun, Json, RolloutOptions
from . import heartbeat, origin

Result = dict[str, Any]
SEE_THE_REPORT = "The report at the end of this run gives the cause."


def is_brief() -> bool:
    """Return whether our own callback prints the run."""
    return bool(constants.DEFAULT_STDOUT_CALLBACK == "bi100.fleet.brief")


def _secrets_of(settings: HostSettings, secret_files: dict[str, list[str]]) -> list[str]:
    """Return the secrets in the settings, and those in the files that the patches' templates make."""
    return [*settings.secrets(), *chain.from_iterable(secret_files.values())]


def instances_of(settings: HostSettings) -> list[instances.Instance]:
    """Return the balancers that a host's settings name."""
    return instances.named(lambda name: settings[PREFIX + name])


def seats_of(settings: HostSettings, host: str) -> tuple[BackendSlot, ...]:
    """Return the host's slot in each of its balancers: the pool, and the server's name there."""
    given = {**settings.for_node(), "name": host, "run": "", "locked": False}
    seats = []
    for instance in instances_of(settings):
        balancer = instance.kind(NodeSettings({**given, instance.kind.switch: instance.address}))
        seats.append(BackendSlot(instance.kind.name, (instance.host, instance.address), balancer.pool, balancer.server))
    return tuple(seats)


class Action(ActionBase):
    """An action plugin that has the run's ledger and its host's record. A subclass does its work in `act`."""

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        if self._task.async_val:
            message = "This task can't run with `async`: its action must see the result. Nothing was changed."
            return Refusal(message).as_result()
        self.variables = task_vars or {}
        self.host = str(self.variables["inventory_hostname"])
        self.args = dict(self._task.args)
        self.ledger = Ledger()
        self.record = self.ledger.host(self.host)
        return self._shortened_failure(self.act())

    def leaves_causes_to_the_report(self) -> bool:
        """Return whether a failed task should only point to the final report, which then gives the cause.

        The playbooks set `__bi100_reported` where a report is sure to follow. With -v, tasks give the cause themselves.
        """
        return bool(self.variables.get("__bi100_reported")) and not Display().verbosity

    def _shortened_failure(self, result: Result) -> Result:
        """Return a failed result without the details that the report will show, since Ansible would print them all.

        A crashed module's result stays whole. With `ignore_errors`, a failure that the report has is shown as skipped.
        """
        if not (result.get("failed") and self.leaves_causes_to_the_report()):
            return result
        module_crashed = bool(result.get("module_stderr"))
        if module_crashed or result.get("msg") == SEE_THE_REPORT:
            return result
        kept: Result = {key: result[key] for key in ("changed", "code", "refused", "warnings") if key in result}
        reported = [error.message for error in (self.record.error, self.record.remedy_error) if error]
        if result.get("msg") not in reported:
            return {**kept, "failed": True, "msg": result.get("msg", "")}
        if self._task.ignore_errors:
            return {**kept, "skipped": True, "msg": SEE_THE_REPORT}
        return {**kept, "failed": True, "msg": SEE_THE_REPORT}

    def act(self) -> Result:
        raise NotImplementedError

    def read_settings(self, *only: str, host: str = "") -> HostSettings:
        """Return the settings of this host, or of another.

        With `only`, just those settings are read, so that a mistake in another can't keep them from being read.
        """
        host = host or self.host
        if host == self.variables["inventory_hostname"]:
            variables = self.variables
            resolve = self._templar.resolve_variable_expression
        else:
            theirs = self.variables["hostvars"][host]
            variables = dict.fromkeys(theirs)  # only the names, since reading a value resolves it
            resolve = theirs.__getitem__
        overrides = self.args.get("settings") or {}
        if not isinstance(overrides, dict):
            raise Refusal("`settings` must be a mapping.")
        names = only or variables
        return HostSettings(resolve, {name: variables[name] for name in names if name in variables}, overrides)

    def read_rollout_options(self, host: str = "") -> RolloutOptions:
        """Return a host's rollout options. If a setting is invalid, fall back to bi100_skip_refused alone, or defaults.

        No error is raised here, since the host's plan reports the invalid setting.
        """
        names = [PREFIX + field.name for field in fields(RolloutOptions)]
        for only in ([*names, *ROLES["balancer"]["options"]], ["bi100_skip_refused"]):
            with contextlib.suppress(Refusal):
                settings = self.read_settings(*only, host=host)
                return fill(RolloutOptions, {**settings.for_node(), "seats": seats_of(settings, host or self.host)})
        return RolloutOptions()

    def batch(self) -> list[HostRun]:
        """Return the hosts that go through the play's tasks together with this one."""
        return [self.ledger.host(str(name)) for name in self.variables["ansible_play_batch"]]

    def masked(self, result: Result) -> Result:
        """Return a result with secrets masked. This is for failures from outside our modules, which mask their own."""
        return dict(redact.result(plain(result), self.secrets))

    @functools.cached_property
    def secrets(self) -> list[str]:
        """The secret values to mask. The list is empty if the settings can't be read."""
        with contextlib.suppress(Refusal):
            settings = self.read_settings()
            return _secrets_of(settings, catalog.secret_files(settings))
        return []

    @functools.cached_property
    def origin(self) -> Json:
        """The report's `by`, `inventory` and `command`."""
        return origin.of_this_run(self.secrets)

    def report(self) -> dict[str, Any]:
        """Return the report so far."""
        ledger = self.ledger
        schedule = ledger.schedule()
        course = (schedule.waves, ledger.halted(), bool(self._task.check_mode))
        if schedule.pods:
            job = report.DEPLOYMENT
            return report.build(ledger.run, ledger.started, schedule.pods, *course, job=job, origin=self.origin)
        hosts = [ledger.host(str(name)) for name in schedule.hosts or self.variables["ansible_play_hosts_all"]]
        return report.of_hosts(ledger.run, ledger.started, hosts, *course, origin=self.origin)

    def report_dir(self) -> Path:
        return Path(self.read_settings("bi100_report_dir")["bi100_report_dir"]).absolute()


class NodeAction(Action):
    """An action that runs the module of the same name, and enters the result in the ledger as the step `step`."""

    step = Step.OTHER
    balancer_kind = ""

    def act(self) -> Result:
        """Perform the action, enter its result in the ledger, and return the result."""
        self.started = time.time()
        self.token = os.urandom(12).hex()
        self.module = self._task.resolved_action.rpartition(".")[2]
        result = self._attempt()
        result.pop("invocation", None)
        if result.get("module_stderr"):  # the module crashed, so it masked nothing
            result = self.masked(result)
        if result.get("refused") and not self.record.begun:
            first, newline, rest = result["msg"].partition("\n")
            result["msg"] = f"{first} Nothing was changed.{newline}{rest}"
        self.enter(result, time.time())
        return result

    def _attempt(self) -> Result:
        """Read the settings and perform the action. An error is returned as a failed result.

        Progress lines are printed meanwhile. If the result says whether the node is in maintenance, the report folder's
        note is updated.
        """
        try:
            self.settings = self.read_settings()
            self.secret_files = catalog.secret_files(self.settings)
            self.secrets = _secrets_of(self.settings, self.secret_files)
            self._check_names()
            with heartbeat.beating(self, self.ledger, self.host, self.step, self.module, self.token, self.secrets):
                result = self.perform()
            if "maintenance" in result:
                absences.remember(self.report_dir(), self.host, result["maintenance"], result.get("port"))
            return result
        except Failure as failure:
            return {**failure.as_result(), "msg": redact.text(str(failure), self.secrets)}
        except AnsibleConnectionFailure as error:
            # Report an ordinary failure. Ansible would drop an unreachable host without running `rescue` or `always`.
            return Failure(f"Can't be reached: {error}".strip(), code=ErrorCode.UNREACHABLE).as_result()
        except OSError as error:
            return Refusal(f"On the controller: {error}.").as_result()
        finally:
            ansible_internals.remove_uploads(self)

    def enter(self, result: Result, finished: float) -> None:
        """Update the host's record in the ledger with the present step's result. The next step starts at `finished`."""
        started = round(self.started, 3)
        timing = Timing(self.step_name(), self.goal().value, started, round(finished, 3), result.get("seconds"))
        self.record = cycle.advance(self.record, StepResult.of(self.step, plain(result), timing))
        self.ledger.save_host(self.record)
        self.started = finished

    def step_name(self) -> str:
        """Return the name that the report gives the present step."""
        return self.module if self.step is Step.OTHER else reported_name(self.step, self.balancer_kind)

    def _check_names(self) -> None:
        """Refuse, or warn of, `bi100_` variables that are no settings. This happens before the host's first step."""
        unknown_names = [] if self.record.report else self.settings.unknown_names()
        if unknown_names and self.settings["bi100_strict"]:
            raise Refusal(f"{' '.join(unknown_names)} Fix or remove that, or set bi100_strict=false.")
        for message in unknown_names:
            Display().warning(message)
        self.record = replace(self.record, remarks=(*self.record.remarks, *unknown_names))

    def perform(self) -> Result:
        """Do the action's own work. By default that is one call of its module."""
        return self.call()

    def call(self, **more: object) -> Result:
        """Run the module with the task's own arguments. `more` joins the settings."""
        return self.call_with(self.args, **more)

    def call_with(self, arguments: Json, **more: object) -> Result:
        """Run the module with these arguments, the host's settings and what it must know of the run."""
        # Ansible's worker process can outlive a killed ansible-playbook.
        if self.record.locked and holder.has_ended(holder.this_run(self.ledger.run)):
            raise Refusal("The run has ended, so this step wasn't made.", code=ErrorCode.LOCK_LOST)
        run = {
            "name": self.host,
            "fleet": [str(name) for name in self.variables["groups"]["all"]],
            "run": self.ledger.run,
            "job": self.record.job,
            "locked": self.record.locked,
            "token": self.token,
            "secrets": self.secrets,
            "secret_files": list(self.secret_files),
            "tls_pem": authority.certificates(self.settings["bi100_tls_ca"]),
            "known_faults": catalog.FAULTS,
        }
        # The settings go as one string, so that Ansible neither walks through them nor logs them.
        settings = json.dumps({**self.settings.for_node(), **run, **more})
        module = f"bi100.fleet.{self.module}"
        return dict(self._execute_module(module, {**arguments, "settings": settings}, task_vars=self.variables))

    def goal(self) -> Goal:
        """Return the release that the task's `target` names. An invalid name is left for the module to refuse."""
        return next((goal for goal in Goal if goal == self.args.get("target")), Goal.INVENTORY)
