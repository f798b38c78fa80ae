"""Holds back the part of a stream that may turn out to be a call, and no more."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Optional

from . import markup
from .markup import QuoteTracker

_SECTIONS = {section.opening: section for section in markup.SECTIONS}
_OPENING = re.compile("|".join(map(re.escape, _SECTIONS)))
_PARTIAL_OPENINGS = {opening[:end] for opening in _SECTIONS for end in range(1, len(opening))}
_NOT_SPACE = re.compile(r"\S")
# A state is the method that reads on. It returns how far it came, or None to wait for more.
_State = Callable[["Holder", str, int], Optional[int]]


class Holder:
    """Takes the text of one block, and returns what can be shown so far.

    A section is held from its opening token until something other than a section follows it.
    """

    def __init__(self) -> None:
        self._quotes = QuoteTracker()
        self._untracked: list[str] = []  # quotes matter only once there is an opening token
        self._shown: list[str] = []
        self._held: list[str] = []
        self._partial_token = ""
        self._section = markup.SECTIONS[0]  # the one that is held
        self._read: _State = Holder._read_text

    @property
    def has_section(self) -> bool:
        """Whether the text so far ends with a closed section."""
        return self._read == Holder._read_after_closing and not self._partial_token

    def add(self, piece: str) -> str:
        """Takes the next piece, and returns the text that is no longer in doubt."""
        if "<" not in piece and not self._held and not self._partial_token:
            self._untracked.append(piece)
            return piece
        text = self._partial_token + piece
        self._partial_token = ""
        position: int | None = 0
        while position is not None:
            position = self._read(self, text, position)
        shown = "".join(self._shown)
        self._shown.clear()
        return shown

    def _read_text(self, text: str, position: int) -> int | None:
        opening = _OPENING.search(text, position)
        if opening is None:
            start = text.rfind("<", position)
            if start >= 0 and text[start:] in _PARTIAL_OPENINGS:
                self._partial_token = text[start:]
            self._show(text[position : len(text) - len(self._partial_token)])
            return None
        self._show(text[position : opening.start()])
        self._quotes.read("".join(self._untracked))
        self._untracked.clear()
        if self._quotes.is_quoted:
            self._show(opening[0])
        else:
            self._section = _SECTIONS[opening[0]]
            self._held.append(opening[0])
            self._read = Holder._read_after_opening
        return opening.end()

    def _read_after_opening(self, text: str, position: int) -> int | None:
        return self._expect(self._section.call_opening, Holder._read_calls, text, position)

    def _read_calls(self, text: str, position: int) -> int | None:
        closing = self._section.closing
        start = text.find(closing, position)
        if start < 0:
            end = max(len(text) - len(closing) + 1, position)
            self._held.append(text[position:end])
            self._partial_token = text[end:]
            return None
        self._held.append(text[position : start + len(closing)])
        self._read = Holder._read_after_closing
        return start + len(closing)

    def _read_after_closing(self, text: str, position: int) -> int | None:
        return self._expect(self._section.opening, Holder._read_after_opening, text, position)

    def _expect(self, token: str, then: _State, text: str, position: int) -> int | None:
        """Goes on holding if the token comes next, after any white space."""
        found = _NOT_SPACE.search(text, position)
        start = found.start() if found else len(text)
        self._held.append(text[position:start])
        following = text[start : start + len(token)]
        if following == token:
            self._held.append(token)
            self._read = then
            return start + len(token)
        if token.startswith(following):
            self._partial_token = following
            return None
        self._show("".join(self._held))
        self._held.clear()
        self._read = Holder._read_text
        return start

    def _show(self, text: str) -> None:
        self._shown.append(text)
        self._untracked.append(text)
