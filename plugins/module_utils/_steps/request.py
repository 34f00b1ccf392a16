"""What a module was asked, and how the end of a step becomes its result."""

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
    secrets: Sequence[str] = ()  # only the controller knows what came out of a vault
    secret_files: Sequence[str] = ()  # those that a patch's template makes from a secret


@dataclass
class Request:
    """Enough for a module that runs beside a balancer. One that runs on a node has a `Target` or a `Node`."""

    settings: Settings
    target: Goal = Goal.INVENTORY

    @property
    def call(self) -> RunContext:
        return self.settings.read(RunContext)

    def keep_answers(self) -> None:
        """Store what the engine has said during this step."""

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
    """Make one step, and return its result with the time that it took, and without secrets."""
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
