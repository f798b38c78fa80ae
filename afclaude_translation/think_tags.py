"""Separates the reasoning that some models put at the start of their text, in `<think>` tags."""

from __future__ import annotations

from collections.abc import Callable

from .sequencer import Sequencer

_OPENING_TAG = "<think>"
_CLOSING_TAG = "</think>"
_CODE_INDENT = "    "


class ThinkTagSplitter:
    """Takes a model's text through `add`, and fills a thinking block and a text block."""

    def __init__(self, sequencer: Sequencer, signature: str) -> None:
        self._thinking = sequencer.open({"type": "thinking", "signature": signature})
        self._text = sequencer.open({"type": "text"})
        self._leading_space: list[str] = []
        self._partial_tag = ""
        # The state is the method that takes the next piece, so that plain text costs one call.
        self.add: Callable[[str], None] = self._add_at_start

    def close(self) -> None:
        """Releases what was held back, and closes both blocks."""
        if self.add == self._add_to_thinking:
            self._thinking.add(self._partial_tag)
        elif self.add == self._add_at_start:
            self._start_text(self._partial_tag)
        self._partial_tag = ""
        self._thinking.close()
        self._text.close()

    def _add_at_start(self, piece: str) -> None:
        piece = self._partial_tag + piece
        opening = piece.lstrip()
        self._leading_space.append(piece[: len(piece) - len(opening)])
        self._partial_tag = ""
        if opening.startswith(_OPENING_TAG):
            self.add = self._add_to_thinking
            self.add(opening.removeprefix(_OPENING_TAG))
        elif _OPENING_TAG.startswith(opening):
            self._partial_tag = opening
        else:
            self._start_text(opening)

    def _start_text(self, opening: str) -> None:
        self._thinking.close()
        self.add = self._text.add
        self.add("".join(self._leading_space) + opening)

    def _add_to_thinking(self, piece: str) -> None:
        thinking, closing_tag, rest = (self._partial_tag + piece).partition(_CLOSING_TAG)
        self._partial_tag = ""
        if closing_tag:
            self._thinking.add(thinking)
            self._thinking.close()
            self._leading_space.clear()
            self.add = self._add_after_thinking
            self.add(rest)
            return
        start = thinking.rfind("<")
        if start >= 0 and _CLOSING_TAG.startswith(thinking[start:]):
            self._partial_tag = thinking[start:]
            thinking = thinking[:start]
        self._thinking.add(thinking)

    def _add_after_thinking(self, piece: str) -> None:
        words = piece.lstrip()
        self._leading_space.append(piece[: len(piece) - len(words)])
        if words:
            margin = "".join(self._leading_space).rpartition("\n")[2]
            is_code = margin.expandtabs(len(_CODE_INDENT)).startswith(_CODE_INDENT)
            self.add = self._text.add
            self.add(margin + words if is_code else words)
