"""Fits a message to its reader, at the moment when it is shown.

Messages are written in one way: a command starts with `afclaude`, on a line of its own, between
backticks or after "Run:", and a setting has the name of its variable. It keeps that name only in
quotes, after the word "variable", or where the user has set it so. Fitting twice is harmless.
"""

from __future__ import annotations

import os
import re
from typing import NamedTuple

_COMMAND = re.compile(r"(?:(?<=^  )|(?<=`)|(?<=Run: ))afclaude (--config |--home )?", re.MULTILINE)
_NAME = r"(?:Foundry|AFClaude)__\w+"
_SETTING = re.compile(rf"variables? {_NAME}(?:(?:,| and) {_NAME})*|(?<![\w'\"])({_NAME})")


class Reader(NamedTuple):
    """How the user runs afclaude."""

    program: str = "afclaude"
    options: str = ""  # --home and --config, if this run has them
    has_only_variables: bool = False  # they name the deployment, and there is no settings file


_reader = Reader()


def set_reader(reader: Reader) -> None:
    """Fits this process's messages to a reader from now on."""
    global _reader
    _reader = reader


def fit(text: str) -> str:
    """Returns a message with commands that this user can paste, and settings as they know them."""
    if not _reader.has_only_variables:
        text = _SETTING.sub(_name_of_setting, text)
    return _COMMAND.sub(_start_of_command, text)


def _name_of_setting(match: re.Match[str]) -> str:
    variable = match[1]
    if variable is None or _is_set(variable):
        return match[0]
    return ".".join(variable.split("__")[1:])  # as `config` takes it


def _is_set(variable: str) -> bool:
    """A group, such as the headers, may be set by a variable for one of its members."""
    start = f"{variable}__".lower()
    return any(f"{name}__".lower().replace(":", "__").startswith(start) for name in os.environ)


def _start_of_command(match: re.Match[str]) -> str:
    if own_option := match[1]:
        return f"{_reader.program} {own_option}"
    return " ".join(filter(None, [_reader.program, _reader.options])) + " "
