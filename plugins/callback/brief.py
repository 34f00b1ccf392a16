from __future__ import annotations

DOCUMENTATION = r"""
name: brief
type: stdout
short_description: Show only a run's plan, its progress and its table
description:
  - Leaves out Ansible's line for each task and its recap.
  - Failures, warnings, messages and diffs are still shown.
  - Choose it with C(stdout_callback = bi100.fleet.brief) in C(ansible.cfg), or with C(ANSIBLE_STDOUT_CALLBACK).
author: The bi100.fleet maintainers
"""

from ansible.executor.task_result import CallbackTaskResult
from ansible.plugins.callback import CallbackBase

from ..plugin_utils._reporting import wording


class CallbackModule(CallbackBase):
    """Prints only failures, warnings, debug messages and diffs. Our actions print the plan and the tables."""

    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "stdout"
    CALLBACK_NAME = "bi100.fleet.brief"

    def v2_runner_on_failed(self, result: CallbackTaskResult, ignore_errors: bool = False) -> None:
        """Print a short line for a failed task, unless it is ignored or the run's final table will show it."""
        self._handle_warnings(result.result)
        is_in_the_table = result.task.vars.get("__bi100_in_the_table", False)
        if not (ignore_errors or is_in_the_table):
            message = wording.gist(str(result.result.get("msg", "")))
            self._display.display(f"{result.host.name}: {result.task.name}: failed. {message}", color="red")

    def v2_runner_on_unreachable(self, result: CallbackTaskResult) -> None:
        self.v2_runner_on_failed(result)

    def v2_runner_on_ok(self, result: CallbackTaskResult) -> None:
        self._handle_warnings(result.result)
        if result.task.resolved_action == "ansible.builtin.debug":
            self._display.display(f"{result.host.name}: {result.result.get('msg', '')}")

    def v2_on_file_diff(self, result: CallbackTaskResult) -> None:
        if result.result.get("diff") and result.is_changed():
            self._display.display(self._get_diff(result.result["diff"]))
