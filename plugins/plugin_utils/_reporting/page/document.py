"""The page's frame, and the order of its sections."""

from __future__ import annotations

import base64
import hashlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .. import wording
from . import nodes, overview, probes, timeline
from .markup import Html, tag

_HERE = Path(__file__).parent


def render(report: Mapping[str, Any]) -> str:
    style, script = (Html((_HERE / name).read_text(encoding="utf-8")) for name in ("page.css", "page.js"))
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script_hash}'"
    metadata = Html(
        f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
    )
    headline = overview.headline(report)
    started = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(report["started"]))
    facts = (started, f"took {wording.duration(report['finished'] - report['started'])}", f"run {report['run']}")
    header = tag(
        "header",
        tag("h1", headline, kind="ok" if report["ok"] else "failed"),
        tag("p.hint", " · ".join(("bi100.fleet", *facts))),
    )
    sections = (overview.attention, overview.totals, overview.patches, nodes.render, probes.render, timeline.render)
    body = tag("body", header, tag("main", (each(report) for each in sections)), tag("script", script))
    head = tag("head", metadata, tag("title", f"{headline} · bi100.fleet"), tag("style", style))
    return f"<!doctype html>{tag('html', head, body, lang='en')}"
