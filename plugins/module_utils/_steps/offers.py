"""Refuse, before any drain, a server that has no API route which the gate can test.

Such a server would fail the gate, and then fail it again after its rollback.
"""

from __future__ import annotations

from typing import Collection

from .._base.errors import Failure, Refusal
from .._base.procs import Process
from . import baselines
from .node import Node

JUDGED = ("/v1/completions", "/v1/embeddings", "/v1/rerank", "/v1/score", "/classify", "/v1/classify", "/pooling")


def check(node: Node, process: Process | None) -> None:
    """Check the running server's routes, unless its release has answered a gate, or it doesn't list its routes."""
    if not process or baselines.of(node.releases.last_good).has_answered:
        return
    try:
        paths = list(node.service.client.json("/openapi.json")["paths"])
    except (Failure, KeyError, TypeError):
        return
    check_routes(paths)


def check_routes(paths: Collection[str]) -> None:
    """Refuse a server that lists its routes, and has none that the gate can judge."""
    if not paths or any(route in paths for route in JUDGED):
        return
    offered = ", ".join(path for path in paths if path.startswith("/v1/") and path != "/v1/models")
    raise Refusal(
        f"The server offers {offered or 'no route of the OpenAI API'}, and the gate can only judge one that generates "
        "text, embeds, scores or classifies. Nothing was changed. To patch its files and restart it yourself, set "
        "bi100_service_manager to none."
    )
