"""The one form in which the page lists things, at any width."""

from __future__ import annotations

from typing import NamedTuple


class PanelRow(NamedTuple):
    name: str
    state: str = ""  # shown as a label
    text: str = ""
    figure: str = ""


class Panel(NamedTuple):
    title: str
    rows: tuple[PanelRow, ...] = ()
    lead: str = ""
    small: tuple[str, ...] = ()  # the figures behind `lead`
