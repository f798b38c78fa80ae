"""Text for people: at most 80 columns, and with nothing in it that could control a terminal."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import sys
import textwrap
from collections.abc import Sequence
from typing import TextIO

from afclaude_translation.errors import redact

from . import secrets, wording

WIDTH = 80
GREEN = "32"
RED = "31"
YELLOW = "33"
_COLUMN_GAP = "  "
_QUOTED = re.compile(r"`[^`]+`")
_GLUE = "\0"  # no line is broken there, and no printable text has it


def printable(text: object) -> str:
    """Returns text as one harmless line. Names from Azure and words from a model stay text."""
    return "".join(char if char.isprintable() else "?" for char in secrets.mask(redact(str(text))))


def wrap(text: object, first_indent: str = "", indent: str = "") -> str:
    """Wraps a message. Commands, after two spaces or in backticks, stay whole for pasting."""
    lines: list[str] = []
    for line in map(printable, wording.fit(str(text)).split("\n")):
        lead = indent if lines else first_indent
        if line.startswith("  "):
            lines.append(lead + line)
            continue
        wrapped = textwrap.wrap(
            _QUOTED.sub(lambda match: match[0].replace(" ", _GLUE), line),
            WIDTH,
            initial_indent=lead,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        lines += wrapped or [""]
    return "\n".join(lines).replace(_GLUE, " ")


def format_message(text: object) -> str:
    """Returns a message from afclaude, as it is shown."""
    return wrap(text, "afclaude: ", "  ")


def say(text: object) -> None:
    """Prints a message from afclaude on stderr."""
    print(format_message(text), file=sys.stderr, flush=True)


def discard_output() -> None:
    """Lets Python flush stdout at exit, after its reader has gone."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def table(rows: Sequence[Sequence[object]], first_number_column: int = sys.maxsize) -> str:
    """Lays out a table. The widest columns shrink to fit, and their cells wrap at spaces.

    A word or a model's name is never broken, since people copy them. The table rather grows wide.
    """
    return "\n".join(table_rows(rows, first_number_column))


def table_rows(
    rows: Sequence[Sequence[object]], first_number_column: int = sys.maxsize
) -> list[str]:
    """Returns each row of a table as its own text. On a terminal it may use the whole width."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(1, *map(len, column)) for column in zip(*cells)]
    room = _table_width() - len(_COLUMN_GAP) * (len(widths) - 1)
    least_widths = [_least_width(column) for column in zip(*cells)]
    least_widths[first_number_column:] = widths[first_number_column:]
    while sum(widths) > room and widths != least_widths:
        may_shrink = [at for at, width in enumerate(widths) if width > least_widths[at]]
        widths[max(may_shrink, key=widths.__getitem__)] -= 1
    return [_format_row(row, widths, first_number_column) for row in cells]


def _least_width(column: Sequence[str]) -> int:
    if column[0] == "Model":  # users name their models, and may use spaces
        return max(map(len, column))
    return max(map(len, " ".join(column).split()), default=1)


def _table_width() -> int:
    with contextlib.suppress(OSError, ValueError):
        return max(os.get_terminal_size().columns - 1, WIDTH)
    return WIDTH


def _format_row(row: list[str], widths: list[int], first_number_column: int) -> str:
    wrapped = [
        textwrap.wrap(cell, width, break_on_hyphens=False) for cell, width in zip(row, widths)
    ]
    lines = []
    for pieces in itertools.zip_longest(*wrapped, fillvalue=""):
        padded = []
        for column, piece in enumerate(pieces):
            pad = str.rjust if column >= first_number_column else str.ljust
            padded.append(pad(piece, widths[column]))
        lines.append(_COLUMN_GAP.join(padded).rstrip())
    return "\n".join(lines)


def colored(text: str, color: str, stream: TextIO) -> str:
    """Returns the text in a color, if the stream is a terminal that should show one."""
    if os.name == "nt":
        has_colors = bool(os.environ.get("WT_SESSION"))
    else:
        has_colors = os.environ.get("TERM", "dumb") != "dumb"
    if has_colors and stream.isatty() and not os.environ.get("NO_COLOR"):
        return f"\x1b[{color}m{text}\x1b[0m"
    return text


def is_interactive() -> bool:
    """Returns whether a person can be asked a question."""
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def abbreviate(count: float) -> str:
    """Returns a count such as 950, 12k or 1.5M."""
    if count >= 999_950_000:
        return f"{count / 1e9:.1f}B"
    if count >= 999_500:
        return f"{count / 1e6:.1f}M"
    if count >= 10_000:
        return f"{count / 1e3:.0f}k"
    return f"{count:.0f}"


def pluralize(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "2 models"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
