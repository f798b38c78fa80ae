"""Edits single values in a JSON file's text, and leaves every other character as it is. Pure."""

from __future__ import annotations

import json
import re
from typing import NamedTuple

from . import tree

_SPACE = re.compile(r"[\s\ufeff]*")
_INDENT = "  "


class _Member(NamedTuple):
    name: str
    start: int
    value_start: int
    end: int


class JsonDocument:
    """A JSON object, which may have comments. A key is the path to a value, given as JSON.

    The items of a list are named by their numbers, and can be read, replaced and removed.
    """

    def __init__(self, text: str) -> None:
        """Raises ValueError if the text is not a JSON object."""
        self.text = text if text.strip("\ufeff \t\r\n") else "{}\n"
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._blanked = tree.blank_out_comments(self.text)  # the same positions, as plain JSON
        if not isinstance(json.loads(self._blanked.lstrip("\ufeff")), dict):
            raise ValueError("it is not a JSON object")

    def get(self, key: tuple[str, ...]) -> str | None:
        """Returns a value, or None if there is none."""
        member = self._find(key)
        return self.text[member.value_start : member.end] if member else None

    def is_equal(self, one: str, other: str) -> bool:
        """Returns whether two values mean the same. The client may have reformatted the file."""
        first, second = (json.loads(tree.blank_out_comments(text)) for text in (one, other))
        return bool(first == second)

    def set(self, key: tuple[str, ...], value: str) -> None:
        """Sets a value. The object that holds it must exist."""
        if member := self._find(key):
            self._replace(member.value_start, member.end, value)
            return
        opening = self._opening_of(key[:-1])
        if opening is None or self.text[opening] != "{":
            raise ValueError(f"'{'.'.join(key[:-1])}' is not a JSON object")
        entry = f"{json.dumps(key[-1])}: {value}"
        members = self._members(opening)
        space = _skip_space(self.text, opening + 1)
        if members:
            # At the start, it disturbs no comment that follows another member.
            self._replace(opening + 1, opening + 1, f"{self.text[opening + 1 : space]}{entry},")
        else:
            closing_indent = self._newline + _INDENT * (len(key) - 1)
            self._replace(opening + 1, space, f"{closing_indent}{_INDENT}{entry}{closing_indent}")

    def add(self, key: tuple[str, ...], value: object, is_first: bool = False) -> None:
        """Adds a new member or item, laid out in lines, at the end of the object or the list."""
        opening = self._opening_of(key[:-1])
        if opening is None:
            raise ValueError(f"'{'.'.join(key[:-1])}' is not a JSON object")
        members = self._members(opening)
        entry = json.dumps(value, indent=_INDENT, ensure_ascii=False)
        if self.text[opening] == "{":
            entry = f"{json.dumps(key[-1], ensure_ascii=False)}: {entry}"
        indent = self._indent_at(opening) + _INDENT
        if members and "\n" in self.text[opening : members[-1].start]:
            indent = self._indent_at(members[-1].start)
        lines = f"\n{entry}".replace("\n", self._newline + indent)
        if members and is_first:
            self._replace(opening + 1, opening + 1, f"{lines},")
            return

        last_end = members[-1].end if members else opening + 1
        needs_comma = bool(members) and self._comma_after(members[-1]) is None
        closing = _skip_space(self._blanked, last_end)
        position = len(self.text[:closing].rstrip())  # a comment stays with the member before it
        if "\n" not in self.text[position:closing]:
            lines += self._newline + self._indent_at(opening)
        self._replace(position, position, lines)
        if needs_comma:
            self._replace(last_end, last_end, ",")
        elif members:  # the comma that was there is no longer a trailing one
            self._blanked = tree.blank_out_comments(self.text)

    def remove(self, key: tuple[str, ...]) -> None:
        """Removes a value with its name and its comma."""
        member = self._find(key)
        opening = self._opening_of(key[:-1])
        if member is None or opening is None:
            return
        members = self._members(opening)
        start = len(self.text[: member.start].rstrip())
        if self._blanked[start - 1] == " ":  # a comment ends there, and needs its line break
            start = member.start
        comma = self._comma_after(member)
        if comma is not None:
            self._replace(comma, comma + 1, "")
        self._replace(start, member.end, "")
        if comma is None and len(members) > 1:
            comma = self._comma_after(members[-2])
            if comma is not None:
                self._replace(comma, comma + 1, "")
        self._blanked = tree.blank_out_comments(self.text)  # another comma may now be the last

    def _indent_at(self, position: int) -> str:
        line = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _comma_after(self, member: _Member) -> int | None:
        # Up to the next comma or bracket that counts. A trailing comma is blank there.
        end = _skip_space(self._blanked, member.end) + 1
        gap = tree.blank_out_comments(self.text[member.end : end], keep_commas=True)
        position = _skip_space(gap, 0)
        return member.end + position if gap[position] == "," else None

    def _replace(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]
        self._blanked = self._blanked[:start] + tree.blank_out_comments(text) + self._blanked[end:]

    def _find(self, key: tuple[str, ...]) -> _Member | None:
        opening = self._opening_of(key[:-1])
        members = [] if opening is None else self._members(opening)
        return {member.name: member for member in members}.get(key[-1])

    def _opening_of(self, key: tuple[str, ...]) -> int | None:
        """Returns where the object or the list at a key opens."""
        if not key:
            return _skip_space(self._blanked, 0)
        member = self._find(key)
        return member.value_start if member and self.text[member.value_start] in "{[" else None

    def _members(self, opening: int) -> list[_Member]:
        text = self._blanked
        read = json.JSONDecoder().raw_decode
        members: list[_Member] = []
        position = _skip_space(text, opening + 1)
        while text[position] not in "}]":
            name, value_start = str(len(members)), position
            if text[opening] == "{":
                name, name_end = read(text, position)
                value_start = _skip_space(text, _skip_space(text, name_end) + 1)
            _, end = read(text, value_start)
            members.append(_Member(name, position, value_start, end))
            position = _skip_space(text, end)
            if text[position] == ",":
                position = _skip_space(text, position + 1)
        return members


def _skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position
