"""Read the reports that earlier runs have left in `bi100_report_dir`, in today's form."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...module_utils._base.errors import Refusal
from ...module_utils._base.vocabulary import ErrorCode
from .._rollout.state import Json

SCHEMA = 2
UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError)


def paths(folder: Path) -> list[Path]:
    """Return the runs' reports, newest first."""
    return sorted(folder.glob("2*.json"), reverse=True)


def read(path: Path) -> Json:
    """Return a report. One of a newer release is refused, and a damaged one raises one of `UNREADABLE`."""
    report = json.loads(path.read_bytes())
    if report["schema"] > SCHEMA:
        raise Refusal(f"{path} is from a newer release of the collection")
    return migrated(report)


def readable(found: Sequence[Path]) -> Iterator[Json]:
    for path in found:
        report = None
        with contextlib.suppress(Refusal, *UNREADABLE):
            report = read(path)
        if report:
            yield report


def migrated(report: Json) -> Json:
    return _with_codes(report) if report["schema"] == 1 else report


def _with_codes(report: Json) -> Json:
    """Schema 2 gives each failure a code. Schema 1 has only its words, and at first no `out_of_service` either."""
    nodes = {}
    for name, node in report["nodes"].items():
        code = None
        if node["outcome"] in ("failed", "rolled_back", "refused", "unreachable") and node["message"]:
            code = {"refused": ErrorCode.REFUSED, "unreachable": ErrorCode.UNREACHABLE}.get(node["outcome"], "failed")
        if node["message"].startswith("The run ended in the middle"):
            code = ErrorCode.INTERRUPTED
        is_out = code == ErrorCode.INTERRUPTED or node["message"].startswith("The node is out of service.")
        nodes[name] = {"out_of_service": is_out, **node, "code": code and str(code)}
    halted_code = ErrorCode.FAILED.value if report["halted"] else None
    return {**report, "schema": 2, "halted_code": halted_code, "nodes": nodes}


def changed_since(folder: Path, since: float, hosts: Sequence[str]) -> list[str]:
    """Return those of the hosts that a later run has upgraded, as far as the kept reports tell."""
    found: set[str] = set()
    for report in readable([path for path in paths(folder) if path.stat().st_mtime > since]):
        if report["started"] > since + 0.001 and report["waves"]:
            found |= {name for name, node in report["nodes"].items() if node["outcome"] == "upgraded"}
    return [name for name in hosts if name in found]
