"""What all our modules share: settings in, and a result without secrets out."""

from __future__ import annotations

import json
import time
from typing import Any, Callable, Dict, TypeVar

from ansible.module_utils.basic import AnsibleModule

from .._base import redact, waiting
from .._base.errors import Failure, Refusal, SettingsError, explain
from .._base.settings import Settings
from .target import Target

Result = Dict[str, Any]
Kind = TypeVar("Kind", bound=Target)
READS_ONLY = True


def run(
    kind: type[Kind], step: Callable[[Kind, AnsibleModule], Result], reads_only: bool = False, /, **options: Any
) -> None:
    """`options` join the module's argument spec."""
    module = AnsibleModule(
        argument_spec={
            "settings": {"type": "json", "no_log": True},
            "target": {"type": "str", "choices": ["inventory", "last_good", "rollback"], "default": "inventory"},
            **options,
        },
        supports_check_mode=True,
    )
    node = kind(Settings(json.loads(module.params["settings"])), module.params["target"])
    module.no_log_values.clear()  # we mask by ourselves, and searching each result for so long a value is slow
    module.params["settings"] = redact.MASK
    started = time.monotonic()
    try:
        with waiting.shown(node.call.token):
            result = step(node, module)
        if not (reads_only or module.check_mode):
            node.keep_answers()
    except Failure as failure:
        cause = {Refusal: "refusal", SettingsError: "settings"}.get(type(failure), "failure")
        result = {**failure.details, "failed": True, "kind": cause, "msg": str(failure)}
    except OSError as error:
        result = {"failed": True, "kind": "failure", "msg": explain(error)}
    result = {**result, "seconds": round(time.monotonic() - started, 3)}
    result = redact.result(result, node.secrets(), node.secret_variables())
    (module.fail_json if result.get("failed") else module.exit_json)(**result)
