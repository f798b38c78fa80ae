"""Follows a Markdown text, to tell whether its end is inside code or a quotation.

Where Markdown is unclear the answer is yes, since what is quoted never runs.
"""

from __future__ import annotations

import re
from typing import NamedTuple

_LINE_END = re.compile(r"\r\n?|\n")
_MARGIN = re.compile(r"(?:[ \t>]|[-*+][ \t]|\d{1,9}[.)][ \t])*")  # with the markers of lists
_FENCE = re.compile(r"`{3,}(?=[^`]*\Z)|~{3,}")
_DELIMITER = re.compile(r"\\?`+|~{3,}")
_INDENT = 4
_FENCE_LENGTH = 3


class _Fence(NamedTuple):
    margin: str
    delimiter: str

    def is_closed_by(self, margin: str, rest: str) -> bool:
        if margin.replace(" ", "") != ">" * self.margin.count(">"):
            return False
        is_delimiter = rest.startswith(self.delimiter) and not rest.strip().strip(rest[0])
        return is_delimiter and len(margin) < len(self.margin) + _INDENT


class QuoteTracker:
    """Takes a text in parts. A part may end only where markup begins."""

    def __init__(self) -> None:
        self._has_begun = False
        self._fence: _Fence | None = None
        self._inline_delimiter = ""  # of code that began in the middle of a line
        self._is_in_quotation = False  # which lasts until a blank line, even without more `>`
        self._is_indented = False

    @property
    def is_quoted(self) -> bool:
        """Whether what comes next is quoted."""
        is_code = self._fence is not None or bool(self._inline_delimiter) or self._is_indented
        return is_code or self._is_in_quotation

    def read(self, part: str) -> None:
        """Takes the next part."""
        lines = _LINE_END.split(part)
        if self._has_begun:
            self._read_inline(lines.pop(0))
        self._has_begun = True
        for number, line in enumerate(lines, 1):
            self._read_line(line.expandtabs(_INDENT), is_whole=number < len(lines))

    def _read_line(self, line: str, is_whole: bool) -> None:
        rest = _MARGIN.sub("", line, count=1)
        margin = line[: len(line) - len(rest)]
        self._is_indented = " " * _INDENT in margin
        if self._fence:
            if is_whole and self._fence.is_closed_by(margin, rest):
                self._fence = None
        elif is_whole and not line.strip():
            self._is_in_quotation = False
            if len(self._inline_delimiter) < _FENCE_LENGTH:
                self._inline_delimiter = ""
        elif fence := _FENCE.match(rest):
            self._fence = _Fence(margin, fence[0])
            self._inline_delimiter = ""
        else:
            self._is_in_quotation = self._is_in_quotation or ">" in margin
            self._read_inline(rest)

    def _read_inline(self, text: str) -> None:
        if self._fence:
            return
        for found in _DELIMITER.findall(text):
            if not self._inline_delimiter:
                self._inline_delimiter = found.removeprefix("\\`")
            elif found.removeprefix("\\") == self._inline_delimiter:  # code has no escapes
                self._inline_delimiter = ""
