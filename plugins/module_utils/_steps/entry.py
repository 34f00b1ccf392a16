"""The entry point of all our modules: read the settings, run one step, and exit with a result without secrets."""

from __future__ import annotations

import json
from typing import Any, Callable

from ansible.module_utils.basic import AnsibleModule

from .._base import redact, waiting
from .._base.settings import Settings
from .._base.vocabulary import Goal
from .request import Result, Subject, attempt

READS_ONLY = True


def run(
    kind: type[Subject], step: Callable[[Subject, AnsibleModule], Result], reads_only: bool = False, /, **options: Any
) -> None:
    """Run `step` as the module's whole work, and exit with its result.

    `kind` is the class of the object that `step` gets: `Request`, `Target` or `Node`. Unless `reads_only`, the engine's
    answers are stored after the step. `options` are added to the module's argument spec.
    """
    module = AnsibleModule(
        argument_spec={
            "settings": {"type": "json", "no_log": True},
            "target": {"type": "str", "choices": [goal.value for goal in Goal], "default": Goal.INVENTORY.value},
            **options,
        },
        supports_check_mode=True,
    )
    subject = kind(Settings(json.loads(module.params["settings"])), Goal(module.params["target"]))
    # We mask secrets ourselves. Ansible would search every result for the long settings string, which is slow.
    module.no_log_values.clear()
    module.params["settings"] = redact.MASK
    with waiting.shown(subject.call.token):
        result = attempt(subject, lambda _: step(subject, module), stores=not (reads_only or module.check_mode))
    (module.fail_json if result.get("failed") else module.exit_json)(**result)
