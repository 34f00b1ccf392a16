"""What our action plugins share: read the host's settings, call the module once, and enter the result in the ledger."""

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
from .._inputs import authority
from .._inputs.settings import Settings, plain
from .._inputs.specs import PREFIX, ROLES
from .._reporting import report
from .._rollout import absences
from .._rollout.ledger import Ledger
from .._rollout.state import Json, Phase, Seat, Wishes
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
        hosts = [ledger.host(str(name)) for name in schedule.hosts or self.variables["ansible_play_hosts_all"]]
        known = ledger.run, ledger.started, hosts, schedule.waves, ledger.halted(), bool(self._task.check_mode)
        return report.build(*known, origin=self.origin)

    def report_dir(self) -> Path:
        return Path(self.read_settings("bi100_report_dir")["bi100_report_dir"]).absolute()


class NodeAction(Action):
    """Runs the module of the task's name."""

    def act(self) -> Result:
        started = time.time()
        self.token = os.urandom(12).hex()
        self.module = self._task.resolved_action.rpartition(".")[2]
        part = self.args.get("state") or self.args.get("step") or ("baseline" if self.args.get("old_server") else "")
        self.step = f"{self.module} {part}".strip()
        try:
            self.settings = self.read_settings()
            self.secrets = self.settings.secrets()
            self._check_names()
            with heartbeat.beating(self, self.ledger, self.host, self.step, self.token, self.secrets):
                result = self.perform()
            if "maintenance" in result:
                absences.remember(self.report_dir(), self.host, result["maintenance"])
        except Failure as failure:
            kind = "refusal" if isinstance(failure, Refusal) else "failure"
            result = {**failure.details, "failed": True, "kind": kind, "msg": redact.text(str(failure), self.secrets)}
        except AnsibleConnectionFailure as error:
            # Ansible would drop the host and go on, without `rescue` or `always`.
            result = self.unreachable(f"Can't be reached: {error}".strip())
        except OSError as error:
            result = {"failed": True, "kind": "refusal", "msg": f"On the controller: {error}."}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        result.pop("invocation", None)
        if result.get("module_stderr"):  # the module broke down, and masked nothing
            result = self.masked(result)
        if result.get("kind") == "refusal" and not self.record.begun:
            first, newline, rest = result["msg"].partition("\n")
            result["msg"] = f"{first} Nothing was changed.{newline}{rest}"
        times = {"started": round(started, 3), "finished": round(time.time(), 3)}
        self.ledger.save_host(self.record.after(self.step, self.target(), plain(result), times))
        return result

    def unreachable(self, message: str) -> Result:
        return {"failed": True, "kind": "unreachable", "msg": message}

    def excused(self) -> Result | None:
        """In place of `unreachable`, for a node that was in maintenance when it was last seen."""
        with contextlib.suppress(Refusal, OSError):
            if maintenance := absences.recall(self.report_dir(), self.host):
                return {
                    "maintenance": maintenance,
                    "remarks": [f"{self.host} is in maintenance, and can't be reached."],
                }
        return None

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
        """`more` joins the settings."""
        run = {"name": self.host, "run": self.ledger.run, "locked": self.record.phase >= Phase.LOCKED}
        run["tls_pem"] = authority.certificates(self.settings["bi100_tls_ca"])
        run |= {"job": self.record.job, "token": self.token, "secrets": self.secrets}
        # As one string, which Ansible neither walks through nor logs.
        settings = json.dumps({**self.settings.for_node(), **run, **more})
        arguments = {**self.args, "settings": settings}
        if self.record.spared and self.target() == "rollback":
            arguments["target"] = "last_good"
        return dict(self._execute_module(f"bi100.fleet.{self.module}", arguments, task_vars=self.variables))

    def target(self) -> str:
        return str(self.args.get("target", "inventory"))
