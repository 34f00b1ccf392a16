"""A stand-in for ansible-playbook that runs our own playbooks, actions and modules in this process.

It knows only the keywords that our task files use, and fails on any other. Like Ansible's linear strategy, it ends a
task for all hosts before it begins the next.
"""

import functools
import importlib
import json
import os
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace

import jinja2
import jinja2.meta
import jinja2.nativetypes
import yaml
from ansible.errors import AnsibleConnectionFailure
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from tests.support.playbook import ROOT

PLUGINS = "ansible_collections.bi100.fleet.plugins"
KEYWORDS = {"name", "when", "vars", "register", "run_once", "ignore_errors", "delegate_to", "loop", "loop_control"}
KEYWORDS |= {"check_mode", "tags", "block", "rescue", "always"}

JINJA = jinja2.nativetypes.NativeEnvironment(undefined=jinja2.ChainableUndefined)
JINJA.tests.update(truthy=bool, falsy=lambda value: not value)
JINJA.tests.update(changed=lambda result: bool(result.get("changed")))
JINJA.filters.update(expanduser=os.path.expanduser, expandvars=os.path.expandvars, realpath=os.path.realpath)
JINJA.filters.update(difference=lambda items, others: [item for item in items if item not in others])


class ModuleExit(BaseException):
    def __init__(self, result):
        self.result = result


class Module:
    """Takes the place of AnsibleModule for the call that `run_module` is making."""

    arguments = None
    check_mode = False
    tmpdir = "/nonexistent"
    _diff = False

    def __init__(self, argument_spec, **_):
        checked = ArgumentSpecValidator(argument_spec).validate(self.arguments)
        assert not checked.error_messages, checked.error_messages
        self.params = checked.validated_parameters
        self.no_log_values = set()

    def exit_json(self, **result):
        raise ModuleExit(result)

    fail_json = exit_json


@functools.cache
def _module_code(name):
    path = ROOT / f"plugins/modules/{name}.py"
    return compile(path.read_text(), str(path), "exec")


def run_module(name, arguments, check_mode):
    Module.arguments, Module.check_mode = json.loads(json.dumps(arguments)), check_mode
    try:
        exec(_module_code(name), {"__name__": "__main__", "__package__": f"{PLUGINS}.modules"})
    except ModuleExit as ended:
        return json.loads(json.dumps(ended.result))
    raise AssertionError(f"{name} gave no result")


@functools.cache
def load(path):
    return yaml.safe_load(Path(path).read_text())


@functools.cache
def _compiled(text):
    return JINJA.from_string(text), jinja2.meta.find_undeclared_variables(JINJA.parse(text))


class Variables(Mapping):
    """A host's variables in one task. Each is templated when it is read."""

    def __init__(self, *layers):
        self.raw = ChainMap(*layers)

    def __getitem__(self, name):
        value = self.raw[name]
        return self.template(value) if name.startswith("__") and isinstance(value, str) else value

    def __iter__(self):
        return iter(self.raw)

    def __len__(self):
        return len(self.raw)

    def template(self, value):
        if isinstance(value, dict):
            return {key: self.template(each) for key, each in value.items()}
        if not (isinstance(value, str) and "{{" in value):
            return value
        template, names = _compiled(value)
        return template.render({name: self[name] for name in names if name in self.raw}, query=self.query)

    def resolve_variable_expression(self, name):
        return self[name]

    def holds(self, conditions):
        listed = conditions if isinstance(conditions, list) else [conditions]
        return all(self.template(f"{{{{ true if ({condition}) else false }}}}") for condition in listed)

    def query(self, name, *terms):
        lookup = object.__new__(importlib.import_module(f"{PLUGINS}.lookup.{name.rpartition('.')[2]}").LookupModule)
        lookup._templar = self
        return lookup.run(list(terms), self)


class EndPlay(Exception):
    pass


class Interpreter:
    """`hosts` are the inventory's variables by host. `world` makes the remote calls, and runs the site's own tasks."""

    def __init__(self, world, hosts, limit, extra, check_mode=False):
        self.world, self.hosts, self.limit, self.extra, self.check_mode = world, hosts, limit, extra, check_mode
        self.registered = {name: {} for name in hosts}
        self.failed = set()
        self.play_variables = {}

    def playbook(self, path, inherited=None):
        """Run the playbook, and return whether no host failed."""
        for play in load(path):
            variables = {**play.get("vars", {}), **(inherited or {})}
            if imported := play.get("ansible.builtin.import_playbook"):
                self.playbook(Path(path).with_name(imported), variables)
            else:
                self._play(play, variables)
        return not self.failed

    def _play(self, play, variables):
        run_hosts = [name for name in self.hosts if name in (self.limit or self.hosts)]
        header = Variables({"ansible_play_hosts_all": run_hosts})
        named = run_hosts if play["hosts"] == "inference" else header.template(play["hosts"])
        waiting = [name for name in named if name in run_hosts and name not in self.failed]
        hostvars = {name: {**own, **self.extra} for name, own in self.hosts.items()}
        self.play_variables = {
            **variables,
            "groups": {"inference": list(self.hosts), "all": list(self.hosts)},
            "hostvars": hostvars,
            "ansible_play_hosts_all": list(waiting),
            "ansible_limit": ",".join(self.limit),
            "ansible_check_mode": self.check_mode,
        }
        for size in header.template(play.get("serial", ["100%"])):
            size = len(waiting) if size == "100%" else size
            batch, waiting = waiting[:size], waiting[size:]
            self.play_variables["ansible_play_batch"] = batch
            scope = {"vars": [], "when": [], "ignore_errors": False, "run_once": False}
            scope["check_mode"] = play.get("check_mode", self.check_mode)
            try:
                self.failed |= set(batch) - set(self._tasks(play["tasks"], batch, scope))
            except EndPlay:
                return

    def _variables(self, host, scope, *more):
        own = {"inventory_hostname": host, "group_names": ["inference"], **self.hosts[host]}
        return Variables(*more, self.extra, self.registered[host], *scope["vars"], self.play_variables, own)

    def _tasks(self, tasks, hosts, scope):
        """Run the tasks, and return the hosts on which none failed."""
        for task in tasks:
            if hosts:
                hosts = self._task(task, hosts, scope)
        return hosts

    def _task(self, task, hosts, outer):
        when = task.get("when", [])
        scope = {
            **outer,
            **{key: task[key] for key in ("ignore_errors", "run_once", "check_mode") if key in task},
            "vars": [task.get("vars", {}), *outer["vars"]],
            "when": [*outer["when"], *(when if isinstance(when, list) else [when])],
        }
        if "block" in task:
            return self._block(task, hosts, scope)
        (action,) = task.keys() - KEYWORDS
        arguments = task[action] or {}
        if action.endswith(("import_role", "import_tasks")):
            return self._file(arguments, hosts, scope)
        if action.endswith(("include_role", "include_tasks")):
            return self._include(task, arguments, hosts, scope)
        passed = []
        for host in hosts[:1] if scope["run_once"] else hosts:
            result = self._loop(task, action, arguments, host, scope)
            for name in hosts if scope["run_once"] else [host]:
                self.registered[name][task.get("register", "")] = result
                if not result.get("failed") or scope["ignore_errors"]:
                    passed.append(name)
                else:
                    self.registered[name]["ansible_failed_result"] = result
        return passed

    def _block(self, task, hosts, scope):
        passed = self._tasks(task["block"], hosts, scope)
        if "rescue" in task:
            passed = passed + self._tasks(task["rescue"], [host for host in hosts if host not in passed], scope)
        ended = self._tasks(task.get("always", []), hosts, scope)
        return [host for host in ended if host in passed]

    def _file(self, arguments, hosts, scope):
        if isinstance(arguments, str):
            return self._tasks(load(scope["folder"] / arguments), hosts, scope)
        role = ROOT / "roles" / arguments["name"].rpartition(".")[2]
        own = load(role / "vars/main.yml") if (role / "vars/main.yml").exists() else {}
        scope = {**scope, "folder": role / "tasks", "vars": [*scope["vars"], own]}
        return self._file(f"{arguments.get('tasks_from', 'main')}.yml", hosts, scope)

    def _include(self, task, arguments, hosts, scope):
        """An include's condition and loop are its own, and hosts that include the same go through it together."""
        included = {}
        for host in hosts:
            variables = self._variables(host, scope)
            for item in self._items(task, variables) if variables.holds(scope["when"]) else ():
                included.setdefault(json.dumps([variables.template(arguments), item]), []).append(host)
        for key, members in included.items():
            source, item = json.loads(key)
            members = [host for host in members if host in hosts]
            passed = self._file(source, members, {**scope, "when": [], "vars": [item, *scope["vars"]]})
            hosts = [host for host in hosts if host in passed or host not in members]
        return hosts

    @staticmethod
    def _items(task, variables):
        if "loop" not in task:
            return [{}]
        control = task.get("loop_control", {})
        names = control.get("index_var", ""), control.get("loop_var", "item")
        return [dict(zip(names, pair, strict=True)) for pair in enumerate(variables.template(task["loop"]))]

    def _loop(self, task, action, arguments, host, scope):
        results = []
        for item in self._items(task, self._variables(host, scope)):
            variables = self._variables(host, scope, item)
            if not variables.holds(scope["when"]):
                results.append({"skipped": True})
                continue
            given = variables.template(arguments)
            delegate = variables.template(task.get("delegate_to", host))
            results.append(self._act(task, action, given, variables, delegate, scope))
        if "loop" not in task:
            return results[0]
        return {"results": results, **{key: any(each.get(key) for each in results) for key in ("changed", "failed")}}

    def _act(self, task, action, arguments, variables, delegate, scope):
        check_mode = scope["check_mode"]
        if action == "ansible.builtin.meta":
            assert arguments == "end_play"
            raise EndPlay
        if action == "ansible.builtin.fail":
            return {"failed": True, **arguments}
        if not action.startswith("bi100.fleet."):
            return self.world.site_task(action, variables["inventory_hostname"])

        def execute_module(name, given, task_vars):
            if not self.world.reachable(delegate):
                raise AnsibleConnectionFailure("no route to host")
            name = name.rpartition(".")[2]
            return self.world.remote_call(name, delegate, lambda: run_module(name, given, check_mode))

        plugin = object.__new__(importlib.import_module(f"{PLUGINS}.action.{action.rpartition('.')[2]}").ActionModule)
        plugin._task = SimpleNamespace(args=arguments, resolved_action=action, check_mode=check_mode)
        vars(plugin._task).update(async_val=0, _uuid=id(task), ignore_errors=scope["ignore_errors"])
        plugin._connection = SimpleNamespace(_shell=SimpleNamespace(tmpdir=None))
        plugin._templar, plugin._loader = variables, None
        plugin._execute_module, plugin._remove_tmp_path = execute_module, lambda _: None
        return plugin.run(None, variables)
