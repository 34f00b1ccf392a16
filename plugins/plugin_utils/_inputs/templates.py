"""Render a patch's templates over a host's variables."""

from __future__ import annotations

import re
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import jinja2.meta
import jinja2.sandbox

from ...module_utils._base.errors import Refusal

_MARKUP = re.compile(r"\{[{%#]")


def _literal(value: object) -> object:
    return value if isinstance(value, jinja2.Undefined) else ascii(value)


def render(path: Path, variables: Mapping[str, Any]) -> bytes:
    """Return a patch's template, filled with the variables.

    In a template of Python source every value becomes a literal, so that no setting can become code.
    """
    environment = jinja2.sandbox.SandboxedEnvironment(
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        finalize=_literal if path.name.endswith(".py.j2") else None,
    )
    try:
        tree = environment.parse(path.read_text(encoding="utf-8-sig"))
        values = {name: variables[name] for name in jinja2.meta.find_undeclared_variables(tree) if name in variables}
        return environment.from_string(tree).render(values).encode()
    except (jinja2.TemplateError, ValueError, TypeError, ArithmeticError) as error:
        frames = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"]
        raise Refusal(f"{path}:{getattr(error, 'lineno', None) or [1, *frames][-1]}: {error}.") from None


def variable_lines(path: Path) -> list[tuple[str, str, str]]:
    """Return the lines that are fixed text with one variable after its start: each one's name, and the text around."""
    lines = []
    for line in path.read_text(encoding="utf-8-sig").splitlines():
        start, opens, rest = line.partition("{{")
        expression, closes, end = rest.partition("}}")
        name = expression.partition("|")[0].strip()
        if opens and closes and start.strip() and name.isidentifier() and not _MARKUP.search(start + end):
            lines.append((name, start, end))
    return lines
