"""Read the reports that earlier runs have left in `bi100_report_dir`, migrated to the current schema."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from ...module_utils._base.errors import Refusal
from ...module_utils._base.vocabulary import ErrorCode
from .._rollout.state import Json

SCHEMA = 2
_DAMAGED = (OSError, ValueError, LookupError, TypeError, AttributeError)
_NEEDS_ATTENTION = {
    "failed": ErrorCode.FAILED,
    "rolled_back": ErrorCode.FAILED,
    "refused": ErrorCode.REFUSED,
    "unreachable": ErrorCode.UNREACHABLE,
}

Extract = TypeVar("Extract")


def search(
    folder: Path,
    extract: Callable[[Json], Extract | None],
    written_after: float = 0,
    left_out: list[str] | None = None,
) -> Iterator[Extract]:
    """Yield what `extract` returns for each run's report, newest first, unless that is None.

    Files last modified before the Unix time `written_after` aren't read. A report that is damaged, or is from a newer
    release, is skipped, and a sentence on it is appended to `left_out`.
    """
    left_out = [] if left_out is None else left_out
    for path in sorted(folder.glob("2*.json"), reverse=True):  # a run's id starts with its year
        try:
            extracted = extract(read(path)) if path.stat().st_mtime >= written_after else None
        except Refusal as refusal:
            left_out.append(f"{refusal}, and is left out.")
        except _DAMAGED as error:
            left_out.append(f"{path} can't be read as a report ({error!r}), and is left out.")
        else:
            if extracted is not None:
                yield extracted


def read(path: Path) -> Json:
    """Return a report. One of a newer release is refused."""
    report = json.loads(path.read_bytes())
    if report["schema"] > SCHEMA:
        raise Refusal(f"{path} is from a newer release of the collection")
    return _with_codes(report) if report["schema"] == 1 else dict(report)


def _with_codes(report: Json) -> Json:
    """Migrate a report from schema 1 to 2.

    Schema 1 has messages but no error codes, and its earliest reports also lack `out_of_service`. Both are derived from
    each node's outcome and message.
    """
    nodes = {}
    for name, node in report["nodes"].items():
        code = _NEEDS_ATTENTION.get(node["outcome"]) if node["message"] else None
        if node["message"].startswith("The run ended in the middle"):
            code = ErrorCode.INTERRUPTED
        is_out = code == ErrorCode.INTERRUPTED or node["message"].startswith("The node is out of service.")
        nodes[name] = {"out_of_service": is_out, **node, "code": code.value if code else None}
    halted_code = ErrorCode.FAILED.value if report["halted"] else None
    return {**report, "schema": 2, "halted_code": halted_code, "nodes": nodes}


def changed_since(folder: Path, since: float, hosts: Sequence[str]) -> list[str]:
    """Return those of the hosts that a run has upgraded since that Unix time, according to the stored reports."""

    def upgraded_by(report: Json) -> list[str] | None:
        # Reports round their start to a millisecond, which mustn't make the run at `since` count as later.
        if report["started"] <= since + 0.001 or not report["waves"]:
            return None
        return [name for name, node in report["nodes"].items() if node["outcome"] == "upgraded"]

    upgraded = {name for names in search(folder, upgraded_by, written_after=since) for name in names}
    return [name for name in hosts if name in upgraded]


def last_run_on(folder: Path, host: str) -> Json | None:
    """Return the host's part of the newest report that changed it or failed on it."""

    def part_of(report: Json) -> Json | None:
        node = report["nodes"].get(host)
        if not node or report["check_mode"] or node["outcome"] in ("unchanged", "not_reached"):
            return None
        return {"run": report["run"], "halted": report["halted"], **node}

    return next(search(folder, part_of), None)
