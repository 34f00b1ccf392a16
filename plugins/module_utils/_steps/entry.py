"""What all our modules share: settings in, and a result without secrets out."""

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
    """Run `step` as the module's whole work, and exit with its result. `options` join the module's argument spec."""
    module = AnsibleModule(
        argument_spec={
            "settings": {"type": "json", "no_log": True},
            "target": {"type": "str", "choices": [goal.value for goal in Goal], "default": Goal.INVENTORY.value},
            **options,
        },
        supports_check_mode=True,
    )
    subject = kind(Settings(json.loads(module.params["settings"])), Goal(module.params["target"]))
    module.no_log_values.clear()  # we mask by ourselves, and searching each result for so long a value is slow
    module.params["settings"] = redact.MASK
    with waiting.shown(subject.call.token):
        result = attempt(subject, lambda _: step(subject, module), stores=not (reads_only or module.check_mode))
    (module.fail_json if result.get("failed") else module.exit_json)(**result)
