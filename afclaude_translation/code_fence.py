"""Takes the Markdown fence off a JSON answer. A model may add one where no schema is enforced."""

from __future__ import annotations

import re

_OPENING = re.compile(r"\s*```(?:json)?\s*(?=[{\[])", re.IGNORECASE)
_START_OF_OPENING = re.compile(r"\s*(?:`{0,2}|```[json]{0,4}\s*)", re.IGNORECASE)
_CLOSING_CHARACTERS = "` \t\r\n"
_MAX_HELD_LENGTH = 64


class FenceRemover:
    """Takes a text piece by piece. What it still holds after a fenced answer is the fence's end."""

    def __init__(self) -> None:
        self._held = ""
        self._is_fenced: bool | None = None  # None until the start of the text shows it

    def take(self, piece: str) -> str:
        """Returns what can be passed on."""
        text = self._held + piece
        self._held = ""
        if self._is_fenced is None:
            if len(text) <= _MAX_HELD_LENGTH and _START_OF_OPENING.fullmatch(text):
                self._held = text
                return ""
            opening = _OPENING.match(text)
            self._is_fenced = opening is not None
            text = text[opening.end() :] if opening else text
        if not self._is_fenced:
            return text
        end = max(len(text.rstrip(_CLOSING_CHARACTERS)), len(text) - _MAX_HELD_LENGTH)
        self._held = text[end:]
        return text[:end]

    def close(self) -> str:
        """Returns the rest."""
        return "" if self._is_fenced else self._held
