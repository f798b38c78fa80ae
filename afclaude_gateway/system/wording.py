"""Fits a message to its reader, at the moment when it is shown.

Messages are written in one way: a command starts with `afclaude`, on a line of its own, between
backticks or after "Run:", and a setting has the name of its variable. Fitting twice is harmless.
"""

from __future__ import annotations

import re
from typing import NamedTuple

_COMMAND = re.compile(r"(?:(?<=^  )|(?<=`)|(?<=Run: ))afclaude (--config |--home )?", re.MULTILINE)


class Reader(NamedTuple):
    """How the user runs afclaude."""

    program: str = "afclaude"
    options: str = ""  # --home and --config, if this run has them


_reader = Reader()


def set_reader(reader: Reader) -> None:
    """Fits this process's messages to a reader from now on."""
    global _reader
    _reader = reader


def fit(text: str) -> str:
    """Returns a message with commands that this user can paste."""
    return _COMMAND.sub(_start_of_command, text)


def _start_of_command(match: re.Match[str]) -> str:
    if own_option := match[1]:
        return f"{_reader.program} {own_option}"
    return " ".join(filter(None, [_reader.program, _reader.options])) + " "
