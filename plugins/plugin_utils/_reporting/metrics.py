"""An audit in Prometheus's text format, for the textfile collector of node_exporter."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from ...module_utils._base import disk
from ...module_utils._base.store import Store
from .._rollout.state import Json
from .audit import KINDS

_PATHS = ("triton", "fallback", "mixed", "unknown")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def _gauge(name: str, meaning: str, samples: Iterable[tuple[Mapping[str, object], float]]) -> str:
    """Return the lines of one gauge. Each sample is its labels and its value."""
    lines = [f"# HELP bi100_{name} {meaning}", f"# TYPE bi100_{name} gauge"]
    for labels, value in samples:
        pairs = ",".join(f'{label}="{str(text).translate(_ESCAPES)}"' for label, text in labels.items())
        selector = "{" + pairs + "}" if pairs else ""
        lines.append(f"bi100_{name}{selector} {value:.13g}")
    return "\n".join(lines) + "\n"


def render(report: Json) -> str:
    """Return the text of all gauges."""
    nodes = report["nodes"].items()
    findings = (
        ({"node": name, "kind": kind}, any(finding["kind"] == kind for finding in node["findings"]))
        for name, node in nodes
        for kind in KINDS
    )
    paths = (({"node": name, "path": path}, node["prefill"]["path"] == path) for name, node in nodes for path in _PATHS)
    generations = (({"node": name, "generation": node["generation"]}, 1) for name, node in nodes if node["generation"])
    patches = (
        ({"node": name, "patch": patch, "state": status["state"]}, 1)
        for name, node in nodes
        for patch, status in node["patches"].items()
    )
    return "".join(
        [
            _gauge("audit_ok", "Whether the audit found nothing.", [({}, report["ok"])]),
            _gauge("audit_timestamp_seconds", "When the audit ended.", [({}, report["finished"])]),
            _gauge("audit_finding", "Whether the node has a finding of this kind.", findings),
            _gauge("prefill_path", "Whether this path serves the node's prefills.", paths),
            _gauge("generation_info", "The generation last committed on the node.", generations),
            _gauge("patch_info", "The state of each patch on the node.", patches),
        ]
    )


def write(report: Json, path: Path) -> None:
    """Write the gauges atomically. The temporary file has a name that the collector ignores."""
    with Store(path.parent).locked():
        disk.save(path, render(report).encode(errors="replace"), 0o644)
