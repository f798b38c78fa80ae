"""Small pieces of HTML. Every name from outside reaches the page through `escape`."""

from __future__ import annotations

import datetime
import html
from collections.abc import Sequence

from ..system import terminal

# strftime would follow the locale, and the page is in English.
_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()


def escape(value: object) -> str:
    """Returns a value as harmless text, for an element or an attribute."""
    return html.escape(terminal.printable(value))


def quiet(content: str) -> str:
    """Returns HTML in small grey letters."""
    return f'<span class="quiet">{content}</span>'


def section(title: str, *contents: str) -> str:
    """Returns a card with a heading."""
    return f"<section><h2>{title}</h2>{''.join(contents)}</section>"


def table(heading: list[str], lines: list[list[str]], optional: Sequence[str] = ()) -> str:
    """Returns a table whose cells are HTML. A narrow screen hides the `optional` columns."""
    classes = [' class="optional"' if title in optional else "" for title in heading]
    rows = [_row("th", heading, classes)]
    rows += [_row("td", cells, classes) for cells in lines]
    return f"<table>{''.join(rows)}</table>"


def short_date(day: datetime.date) -> str:
    """Returns a date such as "3 Dec"."""
    return f"{day.day} {_MONTHS[day.month - 1]}"


def long_date(day: str) -> str:
    """Returns an ISO date in a form such as "3 Dec 2026"."""
    date = datetime.date.fromisoformat(day)
    return f"{short_date(date)} {date.year}"


def _row(tag: str, cells: list[str], classes: list[str]) -> str:
    elements = [f"<{tag}{attribute}>{cell}</{tag}>" for cell, attribute in zip(cells, classes)]
    return f"<tr>{''.join(elements)}</tr>"
