"""Panels of rows, the layout that the page uses for all its lists. It works at any screen width."""

from __future__ import annotations

from typing import NamedTuple


class PanelRow(NamedTuple):
    """One item of a list."""

    name: str
    state: str = ""  # shown as a label
    text: str = ""
    figure: str = ""


class Panel(NamedTuple):
    """A titled box with a sentence, small print and rows, each of which may be missing."""

    title: str
    rows: tuple[PanelRow, ...] = ()
    lead: str = ""  # the sentence below the title
    small: tuple[str, ...] = ()  # lines of small print below `lead`
