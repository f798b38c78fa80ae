"""Text for people: at most 80 columns, in colour only where that is wanted, and with nothing that could steer a terminal."""

from __future__ import annotations

import os
import sys
import textwrap
from collections.abc import Sequence
from typing import TextIO

from afclaude_dialects.errors import redact

WIDTH = 80
GREEN, RED = "32", "31"


def plain(text: object) -> str:
    """One line. Names from Azure and words from a model stay text."""
    return "".join(character if character.isprintable() else "?" for character in redact(str(text)))


def wrapped(text: object, first: str = "", rest: str = "") -> str:
    """A line that starts with two spaces is a command, and stays whole so that it can be pasted."""
    lines: list[str] = []
    for line in map(plain, str(text).split("\n")):
        lead = rest if lines else first
        parts = textwrap.wrap(
            line, WIDTH, initial_indent=lead, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
        )
        lines += [lead + line] if line.startswith("  ") else parts or [""]
    return "\n".join(lines)


def say(text: object) -> None:
    print(wrapped(text, "afclaude: ", "  "), file=sys.stderr, flush=True)


def table(rows: Sequence[Sequence[object]], figures_from: int = 99) -> str:
    """The widest columns give way, and their cells go on in the next line."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(1, *map(len, column)) for column in zip(*cells)]
    while sum(widths) + 2 * (len(widths) - 1) > WIDTH:
        widths[widths.index(max(widths))] -= 1
    lines = []
    for row in cells:
        folded = [textwrap.wrap(cell, width) for cell, width in zip(row, widths)]
        for depth in range(max(map(len, folded))):
            pieces = ["".join(cell[depth : depth + 1]) for cell in folded]
            lines.append(
                "  ".join(
                    piece.rjust(widths[at]) if at >= figures_from else piece.ljust(widths[at]) for at, piece in enumerate(pieces)
                )
            )
    return "\n".join(line.rstrip() for line in lines)


def coloured(text: str, colour: str, stream: TextIO) -> str:
    capable = os.environ.get("WT_SESSION") if os.name == "nt" else os.environ.get("TERM", "dumb") != "dumb"
    return f"\x1b[{colour}m{text}\x1b[0m" if capable and stream.isatty() and not os.environ.get("NO_COLOR") else text


def interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def amount(count: float) -> str:
    return f"{count / 1e6:.1f}M" if count >= 999_500 else f"{count / 1e3:.0f}k" if count >= 10_000 else f"{count:.0f}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
