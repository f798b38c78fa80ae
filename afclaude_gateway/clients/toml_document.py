"""Edits a TOML file's text, and leaves every other character as it is. Pure.

Python 3.9 has no TOML reader, and none writes. This one finds where each statement starts and
ends, and does not interpret values.
"""

from __future__ import annotations

import re
from typing import NamedTuple

_ONE_LINE_STRING = r""""(?:\\.|[^"\\\n])*"|'[^'\n]*'"""
_MANY_LINE_STRING = r'"{3}(?:\\[\s\S]|[^\\])*?"{3,5}' + r"|'{3}[\s\S]*?'{3,5}"
_KEY_PART = rf"[\w-]+|{_ONE_LINE_STRING}"
_KEY = rf"(?:{_KEY_PART})(?:[ \t]*\.[ \t]*(?:{_KEY_PART}))*"
_END_OF_LINE = re.compile(r"[ \t]*(?:#[^\r\n]*)?(?:\r?\n|\Z)")
_HEADER = re.compile(rf"[ \t]*\[\[?[ \t]*({_KEY})[ \t]*\]\]?")
_ASSIGNMENT = re.compile(rf"[ \t]*({_KEY})[ \t]*=[ \t]*")
_NUMBER_OR_DATE = r"[-+]?(?:inf|nan|\d[\w:.+-]*(?: \d[\w:.+-]*)?)"
_SCALAR = re.compile(rf"{_MANY_LINE_STRING}|{_ONE_LINE_STRING}|true|false|{_NUMBER_OR_DATE}")
_NESTED_TOKEN = re.compile(rf"""{_MANY_LINE_STRING}|{_ONE_LINE_STRING}|#[^\n]*|[^"'#]""")


class _Statement(NamedTuple):
    table: tuple[str, ...]
    key: tuple[str, ...]  # empty for the table's header
    start: int
    value_start: int
    value_end: int
    end: int  # after its line break


class TomlDocument:
    """A TOML file. A key of one name is a top-level value; a longer one is a table, whole."""

    def __init__(self, text: str) -> None:
        """Raises ValueError if the text is not TOML."""
        self.text = text
        self._newline = "\r\n" if "\r\n" in text else "\n"
        _parse(text)

    def get(self, key: tuple[str, ...]) -> str | None:
        """Returns the text of a value or a table, or None if there is none."""
        found = self._find(key)
        if not found:
            return None
        if len(key) == 1:
            return self.text[found[0].value_start : found[0].value_end]
        return "".join(self.text[each.start : each.end] for each in found).rstrip()

    def is_equal(self, one: str, other: str) -> bool:
        """Returns whether two values mean the same, as far as spacing and quotes go."""
        return one.replace("'", '"').split() == other.replace("'", '"').split()

    def set(self, key: tuple[str, ...], value: str) -> None:
        """Sets a top-level value, or replaces a table."""
        found = self._find(key)
        if len(key) > 1:
            self._check_not_inline(key)
            self.remove(key)
            table = self._newline.join(value.splitlines())
            self._insert_lines(len(self.text), self._newline + table)
        elif found:
            self._replace(found[0].value_start, found[0].value_end, value)
        else:
            ends = [each.end for each in _parse(self.text) if not each.table]
            self._insert_lines(ends[-1] if ends else _start_of(self.text), f"{key[0]} = {value}")

    def remove(self, key: tuple[str, ...]) -> None:
        """Removes a top-level value, or a table with the blank line before it."""
        for statement in reversed(self._find(key)):
            start = statement.start
            if not statement.key and self.text[:start].endswith(self._newline * 2):
                start -= len(self._newline)
            self._replace(start, statement.end, "")

    def _find(self, key: tuple[str, ...]) -> list[_Statement]:
        statements = _parse(self.text)
        if len(key) == 1:
            return [each for each in statements if not each.table and each.key == key]
        return [each for each in statements if each.table[: len(key)] == key]

    def _check_not_inline(self, key: tuple[str, ...]) -> None:
        """TOML allows no header for a table that an assignment has made or closed."""
        for statement in _parse(self.text):
            path = statement.table + statement.key
            is_outside = statement.key and len(statement.table) < len(key)
            if is_outside and path[: len(key)] == key[: len(path)]:
                raise ValueError(f"'{'.'.join(path)}' must be written as a [table]")

    def _insert_lines(self, position: int, lines: str) -> None:
        is_in_a_line = position > _start_of(self.text) and self.text[position - 1] != "\n"
        opening = self._newline if is_in_a_line else ""
        self._replace(position, position, opening + lines + self._newline)

    def _replace(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]


def _start_of(text: str) -> int:
    return 1 if text.startswith("\ufeff") else 0


def _parse(text: str) -> list[_Statement]:
    statements = []
    table: tuple[str, ...] = ()
    position = _start_of(text)
    while position < len(text):
        start = position
        key: tuple[str, ...] = ()
        value_start = position
        if header := _HEADER.match(text, position):
            table = _split_key(header[1])
            position = header.end()
        elif assignment := _ASSIGNMENT.match(text, position):
            key = _split_key(assignment[1])
            value_start = assignment.end()
            position = _end_of_value(text, value_start)
        line_end = _END_OF_LINE.match(text, position)
        if line_end is None:
            raise _syntax_error(text, position)
        if position > start:
            statements.append(_Statement(table, key, start, value_start, position, line_end.end()))
        position = line_end.end()
    return statements


def _split_key(text: str) -> tuple[str, ...]:
    return tuple(part.strip("\"'") for part in re.findall(_KEY_PART, text))


def _end_of_value(text: str, start: int) -> int:
    if scalar := _SCALAR.match(text, start):
        return scalar.end()
    depth = 0
    position = start
    while token := _NESTED_TOKEN.match(text, position):
        position = token.end()
        if token[0] in ("[", "{"):
            depth += 1
        elif depth == 0:
            break
        elif token[0] in ("]", "}"):
            depth -= 1
            if depth == 0:
                return position
    raise _syntax_error(text, start)


def _syntax_error(text: str, position: int) -> ValueError:
    line = text.count("\n", 0, position) + 1
    return ValueError(f"line {line} is not valid TOML")
