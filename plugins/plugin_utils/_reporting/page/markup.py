"""HTML from function calls. Whatever isn't `Html` already is escaped, so a node's words can't become markup."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from html import escape
from urllib.parse import quote

_NAMES_SHOWN = 8


class Html(str):
    __slots__ = ()


def _text(child: object) -> str:
    if isinstance(child, str):
        return child if isinstance(child, Html) else escape(child, quote=False)
    if isinstance(child, Iterable):
        return "".join(map(_text, child))
    return "" if child is None else escape(str(child))


def tag(element: str, *children: object, kind: str = "", **attributes: object) -> Html:
    """`element` is a name and classes, as in `td.number`, and `kind` is one more class. None stands for no child."""
    name, *classes = element.split(".")
    if classes or kind:
        attributes["class"] = " ".join([*classes, kind]).strip()
    pairs = "".join([f' {key}="{escape(str(value))}"' for key, value in attributes.items()])
    return Html(f"<{name}{pairs}>{''.join(map(_text, children))}</{name}>")


def section(name: str, title: str, hint: object, *children: object) -> Html:
    return tag("section", tag("div.heading", tag("h2", title), tag("div.hint", hint)), children, id=name)


@functools.cache
def _head(header: tuple[str, ...]) -> Html:
    return tag("thead", tag("tr", (tag("th", name) for name in header)))


def table(header: tuple[str, ...], rows: Iterable[Iterable[object]]) -> Html:
    body = ("<tr><td>" + "<td>".join(map(_text, row)) for row in rows)
    return tag("table", _head(header), Html("".join(body)))


@functools.cache
def label(state: str, text: str | None = None, **attributes: str) -> Html:
    """An outcome, path or verdict, in its colour."""
    return tag("span.label", state.replace("_", " ") if text is None else text, kind=state, **attributes)


def bar(share: float, kind: str = "") -> Html:
    return tag("span.track", tag("i", kind=kind, style=f"width:{share:.1%}"))


def anchor(node: str) -> str:
    return f"node-{quote(node, safe='', errors='replace')}"


def links(nodes: Sequence[str]) -> Html:
    each = [tag("a", name, href=f"#{anchor(name)}") for name in nodes]
    rest = each[_NAMES_SHOWN:]
    more = tag("details", tag("summary", f"and {len(rest):,} more"), tag("div.names", rest)) if rest else None
    return tag("div.names", each[:_NAMES_SHOWN], more)
