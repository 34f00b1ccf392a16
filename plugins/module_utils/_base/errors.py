"""The exceptions with which a step fails."""

from __future__ import annotations

from typing import Any

from .vocabulary import ErrorCode


class Failure(Exception):
    """A step went wrong.

    The keyword arguments are added to the module's result. One of them may be `code`, the `ErrorCode` of the cause.
    """

    usual_code = ErrorCode.FAILED

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details

    @property
    def code(self) -> ErrorCode:
        return ErrorCode(self.details.get("code", self.usual_code))

    def as_result(self) -> dict[str, Any]:
        """Return the result of a task that has failed in this way."""
        refused = isinstance(self, Refusal)
        return {**self.details, "failed": True, "code": self.code.value, "refused": refused, "msg": str(self)}


class Refusal(Failure):
    """The input or the node's state doesn't allow the step, and nothing was changed."""

    usual_code = ErrorCode.REFUSED


class SettingsError(Failure):
    """The inventory's settings for a node are wrong. The node may be healthy, so a rollback wouldn't help."""

    usual_code = ErrorCode.WRONG_SETTINGS


class Misfit(Exception):
    """A patch can't be applied to a file, for example because an edit matches no place in it, or several."""


def explain(error: OSError) -> str:
    """Return the error as a sentence, with a remedy if it is a lack of permission."""
    hint = " Set ansible_become, or check bi100_state_dir." if isinstance(error, PermissionError) else ""
    return f"{error}.{hint}"
