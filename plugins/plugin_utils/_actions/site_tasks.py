"""Report the user's own task files as checks of the gate.

Ansible runs those tasks, and a failure there skips our next step. So the check is entered as failed before the tasks
run, and changed to passed after them.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...module_utils._base.vocabulary import Gap
from .._rollout.state import Json


def before(name: str, path: str | None) -> Json:
    """Return the check for a task file as it stands before its tasks run."""
    if not path:
        reason = f"Not asked: bi100_{name} isn't set."
        return {"name": name, "outcome": "not_judged", "reason": reason, "gap": Gap.NOT_CONFIGURED.value}
    return {"name": name, "outcome": "failed", "reason": f"The tasks of bi100_{name} didn't run to their end."}


def after(name: str, gate: Sequence[Json]) -> list[Json]:
    """Return the gate's checks, with the one for this task file passed."""
    passed = {"name": name, "outcome": "passed", "reason": f"The tasks of bi100_{name} have passed."}
    return [passed if check["name"] == name else check for check in gate]
