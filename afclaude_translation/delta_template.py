"""The fast path for a translated stream, most of whose frames differ only in their text.

A frame that matches the last text delta around its text is not parsed again. Any other frame takes
the general path.
"""

from __future__ import annotations

import json
import re

from .model import TextDelta

# These change with every event, and no parser reads them.
_IGNORED_FIELDS = re.compile(rb'"(?:sequence_number": ?[0-9]+|obfuscation": ?"[a-zA-Z0-9_-]*")')
_PLACEHOLDER = b"\0"  # which no JSON string may hold
_STRING_VALUE = re.compile(rb'\s*:\s*("[^"\\]*(?:\\.[^"\\]*)*")')
_decode_value = json.JSONDecoder().raw_decode


class DeltaTemplate:
    """The bytes before and after the text of a frame that did nothing but add that text."""

    def __init__(self, before: bytes, after: bytes, delta: TextDelta) -> None:
        self._before = before
        self._after = after
        self.add = delta.add

    def text_in(self, frame: bytes) -> str:
        """Returns the text of a frame that matches, or else ""."""
        frame = _IGNORED_FIELDS.sub(_PLACEHOLDER, frame)
        if not frame.startswith(self._before) or not frame.endswith(self._after):
            return ""
        try:
            quoted = frame[len(self._before) - 1 : 1 - len(self._after)].decode()
            text, end = _decode_value(quoted)
        except ValueError:
            return ""
        return str(text) if end == len(quoted) else ""


def template_of(frame: bytes, delta: TextDelta) -> DeltaTemplate | None:
    """Returns the template of a parsed frame, unless it is unclear where its text stands."""
    frame = _IGNORED_FIELDS.sub(_PLACEHOLDER, frame)
    key = f'"{delta.field}"'.encode()
    if frame.count(key + b":") != 1:
        return None
    value = _STRING_VALUE.match(frame, frame.index(key + b":") + len(key))
    if value is None or not delta.text:
        return None
    start, end = value.span(1)
    template = DeltaTemplate(frame[: start + 1], frame[end - 1 :], delta)  # each with its quote
    return template if template.text_in(frame) == delta.text else None
