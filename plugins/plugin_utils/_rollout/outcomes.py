"""What the report says of a host."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ...module_utils._base.vocabulary import ErrorCode, Goal, OutcomeWord
from .state import Error, HostRun, NodeReport, Remedy

BETWEEN_FAILURES = "\n\n\n"  # separates two failures in one message; `joined` removes it from each
_REMEDIES = {Remedy.ROLL_BACK: "The rollback", Remedy.WITHDRAW: "Taking it out of the balancer again"}


@dataclass(frozen=True)
class Outcome:
    """What became of a host in this run."""

    word: OutcomeWord
    message: str = ""
    code: ErrorCode | None = None  # set if the node needs attention

    def shown(self) -> NodeReport:
        return NodeReport(outcome=self.word, message=self.message, code=self.code.value if self.code else None)


INTERRUPTED = Outcome(
    "failed",
    "The run ended in the middle of this node's upgrade. Run the same command to resume.",
    ErrorCode.INTERRUPTED,
)


def of(host: HostRun, check_mode: bool) -> Outcome:
    """Return a host's outcome, from all that the run knows of it."""
    if host.error:
        return Outcome(_word_for(host, host.error), _message(host, host.error), _code(host, host.error))
    if host.survey.pending and not host.reached:
        return INTERRUPTED if host.begun else Outcome("not_reached", "; ".join(host.survey.reasons))
    if not host.report:
        return Outcome("not_reached")
    if not (host.survey.pending or host.patched or host.report.get("removed")):
        return Outcome("unchanged")
    if check_mode:
        return Outcome("not_reached", "would change")
    if unmet := host.report.get("comparison", {}).get("unmet"):
        message = f"The candidate doesn't meet bi100_compare_require. {' '.join(unmet)}"
        return Outcome("failed", message, ErrorCode.NOT_AS_REQUIRED)
    return Outcome(host.traits.outcome)


def _word_for(host: HostRun, error: Error) -> OutcomeWord:
    """Return the outcome of a host that has had an error."""
    is_back = host.arrived and host.remedy is Remedy.ROLL_BACK and host.reached is Goal.LAST_GOOD
    if is_back and not host.remedy_error:
        return "rolled_back"
    if error.code is ErrorCode.UNREACHABLE:
        return "unreachable"
    return "refused" if error.refused and not host.begun else "failed"


def _code(host: HostRun, error: Error) -> ErrorCode:
    """Return the first error's code, unless the remedy failed with a specific code, such as that of a wedged card."""
    later = host.remedy_error.code if host.remedy_error else ErrorCode.FAILED
    return error.code if later in (ErrorCode.FAILED, ErrorCode.REFUSED) else later


def _message(host: HostRun, error: Error) -> str:
    """Return the message of a host that has had an error, with that of its remedy if that failed too."""
    failures = [f"The node is out of service. {error.message}" if host.out_of_service else error.message]
    if host.remedy in _REMEDIES and host.remedy_error:
        failures.append(f"{_REMEDIES[host.remedy]} failed too: {host.remedy_error.message}")
    return joined(failures)


def joined(failures: list[str]) -> str:
    """Return one message for a failure and that of its remedy."""
    return BETWEEN_FAILURES.join(re.sub(r"\n{3,}", "\n\n", failure.strip()) for failure in failures)
