"""The ways in which a step ends badly."""

from __future__ import annotations


class Failure(Exception):
    """A step went wrong. The keyword arguments join the module's result."""

    def __init__(self, message: str, **details: object) -> None:
        super().__init__(message)
        self.details = details


class Refusal(Failure):
    """The input or the node's state doesn't allow the step, and nothing was changed."""


class SettingsError(Failure):
    """The inventory is wrong about a node that may be healthy, so a rollback would mend nothing."""


class Misfit(Exception):
    """An edit has no single place in a file."""


def explain(error: OSError) -> str:
    hint = " Set ansible_become, or check bi100_state_dir." if isinstance(error, PermissionError) else ""
    return f"{error}.{hint}"
