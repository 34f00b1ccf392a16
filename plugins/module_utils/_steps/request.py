"""The settings that a module was called with, and the conversion of a step's outcome into a module result."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any, Callable, Dict, Sequence, TypeVar

from .._base import redact
from .._base.errors import Failure, explain
from .._base.settings import RunContext, Settings
from .._base.vocabulary import Goal

Result = Dict[str, Any]


@dataclass(frozen=True)
class Sent:
    """What the controller sends about secrets."""

    secrets: Sequence[str] = ()  # only the controller knows what came out of a vault
    secret_files: Sequence[str] = ()  # the patched files into which a template writes a secret


@dataclass
class Request:
    """A module call's settings, which is all that a module on a balancer's host needs.

    Modules on a node use the subclasses `Target` and `Node`.
    """

    settings: Settings
    target: Goal = Goal.INVENTORY

    @property
    def call(self) -> RunContext:
        """The host's name, the run's id and the job, as the action sent them."""
        return self.settings.read(RunContext)

    def keep_answers(self) -> None:
        """Store the engine's answers from this step. Only `Node` has any."""

    def secrets(self) -> list[str]:
        """Return the values that no result may show."""
        return list(self.settings.read(Sent).secrets)

    def secret_files(self) -> Sequence[str]:
        """Return the paths of the patched files whose contents no result may show."""
        return self.settings.read(Sent).secret_files

    def secret_variables(self) -> list[str]:
        """Return the names of the server's variables whose values no result may show."""
        return []


Subject = TypeVar("Subject", bound=Request)


def attempt(subject: Subject, step: Callable[[Subject], Result], stores: bool) -> Result:
    """Run one step, and return its result with its duration, and with secrets masked.

    A `Failure` or an `OSError` becomes a failed result. With `stores`, the engine's answers are stored after a success.
    """
    started = time.monotonic()
    try:
        result = step(subject)
        if stores:
            subject.keep_answers()
    except Failure as failure:
        result = failure.as_result()
    except OSError as error:
        result = Failure(explain(error)).as_result()
    result = {**result, "seconds": round(time.monotonic() - started, 3)}
    return dict(redact.result(result, subject.secrets(), subject.secret_variables()))
