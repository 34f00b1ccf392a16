"""What our action plugins share: read the host's settings, call the module, and enter the result in the ledger."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import time
from dataclasses import fields, replace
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
from .._inputs import authority
from .._inputs.settings import Settings, plain
from .._inputs.specs import PREFIX, ROLES
from .._patches import catalog
from .._reporting import report
from .._rollout import absences, cycle, holder
from .._rollout.ledger import Ledger
from .._rollout.results import StepResult, Timing, reported_name
from .._rollout.state import HostRun, Json, Seat, Wishes
from . import heartbeat, origin

Result = dict[str, Any]


def is_brief() -> bool:
    return bool(constants.DEFAULT_STDOUT_CALLBACK == "bi100.fleet.brief")


def instances_of(settings: Settings) -> list[instances.Instance]:
    return instances.named(lambda name: settings[PREFIX + name])


def seats_of(settings: Settings, host: str) -> tuple[Seat, ...]:
    given, seats = {**settings.for_node(), "name": host, "run": "", "locked": False}, []
    for each in instances_of(settings):
        found = each.kind(NodeSettings({**given, each.kind.switch: each.address}))
        seats.append(Seat(each.kind.name, (each.host, each.address), found.pool, found.server))
    return tuple(seats)


class Action(ActionBase):
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        if self._task.async_val:
            message = "This task can't run with `async`: its action must see the result. Nothing was changed."
            return Refusal(message).as_result()
        self.variables = task_vars or {}
        self.host = str(self.variables["inventory_hostname"])
        self.args = dict(self._task.args)
        self.ledger = Ledger()
        self.record = self.ledger.host(self.host)
        return self.act()

    def act(self) -> Result:
        raise NotImplementedError

    def read_settings(self, *only: str, host: str = "") -> Settings:
        """With `only`, just those settings, so that a mistake in another can't keep them from being read."""
        variables, resolve = self.variables, self._templar.resolve_variable_expression
        if (host or self.host) != self.variables["inventory_hostname"]:
            theirs = self.variables["hostvars"][host or self.host]
            variables, resolve = dict.fromkeys(theirs), theirs.__getitem__
        overrides = self.args.get("settings") or {}
        if not isinstance(overrides, dict):
            raise Refusal("`settings` must be a mapping.")
        return Settings(resolve, {name: variables[name] for name in only or variables if name in variables}, overrides)

    def read_wishes(self, host: str = "") -> Wishes:
        """As many as can be read. The host's plan names the mistake."""
        names = [PREFIX + each.name for each in fields(Wishes)]
        for only in ([*names, *ROLES["balancer"]["options"]], ["bi100_skip_refused"]):
            with contextlib.suppress(Refusal):
                settings = self.read_settings(*only, host=host)
                return fill(Wishes, {**settings.for_node(), "seats": seats_of(settings, host or self.host)})
        return Wishes()

    def batch(self) -> list[HostRun]:
        """Return the hosts that go through the play's tasks together with this one."""
        return [self.ledger.host(str(name)) for name in self.variables["ansible_play_batch"]]

    def masked(self, result: Result) -> Result:
        """For a failure that didn't come from one of our modules, which mask their own."""
        return dict(redact.result(plain(result), self.secrets))

    @functools.cached_property
    def secrets(self) -> list[str]:
        """The texts to mask. There are none to go by while the settings can't be read."""
        with contextlib.suppress(Refusal):
            return self.read_settings().secrets()
        return []

    @functools.cached_property
    def origin(self) -> Json:
        """The report's `by`, `inventory` and `command`."""
        return origin.of_this_run(self.secrets)

    def report(self) -> dict[str, Any]:
        """The report so far."""
        ledger, schedule = self.ledger, self.ledger.schedule()
        course = schedule.waves, ledger.halted(), bool(self._task.check_mode)
        if schedule.pods:
            job = report.DEPLOYMENT
            return report.build(ledger.run, ledger.started, schedule.pods, *course, job=job, origin=self.origin)
        hosts = [ledger.host(str(name)) for name in schedule.hosts or self.variables["ansible_play_hosts_all"]]
        return report.of_hosts(ledger.run, ledger.started, hosts, *course, origin=self.origin)

    def report_dir(self) -> Path:
        return Path(self.read_settings("bi100_report_dir")["bi100_report_dir"]).absolute()


class NodeAction(Action):
    """Runs the module of the task's name. `step` is what that is to a rollout."""

    step = Step.OTHER
    balancer_kind = ""

    def act(self) -> Result:
        self.started = time.time()
        self.token = os.urandom(12).hex()
        self.module = self._task.resolved_action.rpartition(".")[2]
        result = self._attempt()
        result.pop("invocation", None)
        if result.get("module_stderr"):  # the module broke down, and masked nothing
            result = self.masked(result)
        if result.get("refused") and not self.record.begun:
            first, newline, rest = result["msg"].partition("\n")
            result["msg"] = f"{first} Nothing was changed.{newline}{rest}"
        self.enter(result, time.time())
        return result

    def _attempt(self) -> Result:
        try:
            self.settings = self.read_settings()
            self.secrets = self.settings.secrets()
            self._check_names()
            with heartbeat.beating(self, self.ledger, self.host, self.step, self.module, self.token, self.secrets):
                result = self.perform()
            if "maintenance" in result:
                absences.remember(self.report_dir(), self.host, result["maintenance"], result.get("port"))
            return result
        except Failure as failure:
            return {**failure.as_result(), "msg": redact.text(str(failure), self.secrets)}
        except AnsibleConnectionFailure as error:
            # Ansible would drop the host and go on, without `rescue` or `always`.
            return Failure(f"Can't be reached: {error}".strip(), code=ErrorCode.UNREACHABLE).as_result()
        except OSError as error:
            return Refusal(f"On the controller: {error}.").as_result()
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)

    def enter(self, result: Result, finished: float) -> None:
        """Advance the host by the result of the present step. The next begins where that one ended."""
        times = round(self.started, 3), round(finished, 3), result.get("seconds")
        timing = Timing(self.step_name(), self.goal().value, *times)
        self.record = cycle.advance(self.record, StepResult.of(self.step, plain(result), timing))
        self.ledger.save_host(self.record)
        self.started = finished

    def step_name(self) -> str:
        return self.module if self.step is Step.OTHER else reported_name(self.step, self.balancer_kind)

    def _check_names(self) -> None:
        """Before the host's first step."""
        strangers = [] if self.record.shown else self.settings.strangers()
        if strangers and self.settings["bi100_strict"]:
            raise Refusal(f"{' '.join(strangers)} Mend or remove that, or set bi100_strict=false.")
        for each in strangers:
            Display().warning(each)
        self.record = replace(self.record, remarks=(*self.record.remarks, *strangers))

    def perform(self) -> Result:
        return self.call()

    def call(self, **more: object) -> Result:
        """Run the module with the task's own arguments. `more` joins the settings."""
        return self.call_with(self.args, **more)

    def call_with(self, arguments: Json, **more: object) -> Result:
        if self.record.locked and holder.has_ended(holder.this_run(self.ledger.run)):  # a worker can outlive its run
            raise Refusal("The run has ended, so this step wasn't made.", code=ErrorCode.LOCK_LOST)
        run = {
            "name": self.host,
            "fleet": [str(name) for name in self.variables["groups"]["all"]],
            "run": self.ledger.run,
            "job": self.record.job,
            "locked": self.record.locked,
            "token": self.token,
            "secrets": self.secrets,
            "tls_pem": authority.certificates(self.settings["bi100_tls_ca"]),
            "known_faults": catalog.FAULTS,
        }
        # As one string, which Ansible neither walks through nor logs.
        settings = json.dumps({**self.settings.for_node(), **run, **more})
        module = f"bi100.fleet.{self.module}"
        return dict(self._execute_module(module, {**arguments, "settings": settings}, task_vars=self.variables))

    def goal(self) -> Goal:
        """Return the release that the task names. The module refuses a name that is none."""
        return next((goal for goal in Goal if goal == self.args.get("target")), Goal.INVENTORY)
