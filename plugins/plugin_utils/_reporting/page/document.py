"""Render a run's HTML page, by filling the templates with what the other modules of this package compute."""

from __future__ import annotations

import base64
import functools
import hashlib
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ....module_utils._base.vocabulary import Gap
from ..._rollout.state import Json
from .. import advice, unproven, wording
from . import nodes, overview, probes, timeline

_TEMPLATES = Path(__file__).with_name("templates")
# By the CSS class that colours a label, the words of the labels that get it.
_TONES = {
    "good": "ok, passed, upgraded, restarted, compared, uninstalled, applied, in order, faster, gate",
    "bad": "failed, unreachable, interrupted, out of service, wedged card, drifted, drift, lost, not serving, error, "
    "wrong, crashed, hung",
    "warn": "mixed, rolled back, refused, halted, locked, other answers, slower, needs attention, differs, fell back, "
    "stale process, old process, model changed, unfinished, edited by hand, patches lost, not audited, rollback, "
    "longest, not proven",
    "ink": "stop",
    "blue": "would change, in progress, plan, start",
    "teal": "fallback, satisfied, patch",
    "violet": "triton, probe",
    "pale": "not reached, waiting, not checked, return",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split(", ")}


@functools.cache
def _environment() -> Environment:
    """Return the Jinja environment of the page's templates, which escapes every value."""
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        anchor=lambda name: f"node-{quote(name, safe='', errors='replace')}",
        tone=lambda word: _TONE_OF.get(word, "plain"),
        counted=wording.count,
        counted_checks=unproven.count,
        words=wording.words,
        duration=wording.duration,
        gists=wording.gists,
        utc=wording.utc,
    )
    return environment


def filled(template: str, **values: object) -> str:
    """Render a template with these values, and with the shared style sheet as `style`."""
    style = (_TEMPLATES / "page.css").read_text(encoding="utf-8")
    return _environment().get_template(template).render(style=style, **values)


def render(report: Json) -> str:
    """Return the run's page."""
    script = (_TEMPLATES / "page.js").read_text(encoding="utf-8")
    changes = overview.changes(report)
    lines = nodes.lines(report, {name: sentences for names, sentences in changes for name in names})
    parts: Any = _environment().get_template("parts.html.j2").module
    return filled(
        "page.html.j2",
        report=report,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        headline=wording.headline(report),
        state=overview.state(report),
        steps=advice.steps(report),
        caveat=advice.caveat(report),
        unusual_gaps=unproven.of_fleet(report, Gap.UNUSUAL),
        usual_gaps=unproven.of_fleet(report, Gap.USUAL),
        shares=overview.shares(report),
        first_token=overview.first_token(report),
        longest=timeline.longest(report["nodes"]),
        changes=changes,
        notes=wording.notes(report["nodes"]),
        lines=lines,
        filters=nodes.filters(lines),
        timeline=timeline.of(report),
        patch_sets=overview.patch_sets(report),
        cards=probes.cards(report),
        panel=functools.cache(parts.panel),  # cached, since most panels are the same on most nodes
    )
