"""Server-sent events, as bytes. A *frame* is one event with its closing blank line, as it came."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from . import limits
from .jsonutil import MalformedJSONError, encode

if TYPE_CHECKING:
    from .shapes import Dialect

DONE = b"data: [DONE]\n\n"
_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class FrameSplitter:
    """Splits a stream into frames, wherever the network cut it."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """Returns the frames that this data completes."""
        if self._partial:
            if not self._extend_partial(data):
                return []
            data = bytes(self._partial)
            self._partial = bytearray()
        if b"\r" in data:
            return self._split_any_line_ends(data)
        *frames, rest = data.split(b"\n\n")
        self._partial += rest
        return [frame + b"\n\n" for frame in frames]

    def _extend_partial(self, data: bytes) -> bool:
        """Returns whether the frame is now complete. Only the new data is searched."""
        searched = max(len(self._partial) - 3, 0)
        self._partial += data
        has_line_end = b"\n" in data or b"\r" in data
        if has_line_end and _BLANK_LINE.search(self._partial, searched):
            return True
        if len(self._partial) > limits.EVENT_BYTES:
            megabytes = limits.EVENT_BYTES // limits.MB
            raise MalformedJSONError(f"one event is larger than {megabytes} MB")
        return False

    def _split_any_line_ends(self, data: bytes) -> list[bytes]:
        frames = []
        start = 0
        for blank_line in _BLANK_LINE.finditer(data):
            frames.append(data[start : blank_line.end()])
            start = blank_line.end()
        self._partial += data[start:]
        return frames


def data_of(frame: bytes) -> bytes:
    """Returns the content of a frame's `data` lines."""
    lines = []
    # bytes.splitlines breaks at CR and LF alone; str.splitlines would break at U+2028 too.
    for line in frame.removeprefix(_BYTE_ORDER_MARK).splitlines():
        if line[:5] == b"data:":
            lines.append(line[5:])
    return b"\n".join(lines).strip()


def encode_event(event: Mapping[str, object] | bytes) -> bytes:
    """Returns the frame for an event, which is named after its `type` if it has one."""
    if isinstance(event, bytes):
        return event
    name = event.get("type")
    if isinstance(name, str):
        return b"event: %s\ndata: %s\n\n" % (name.encode(), encode(event))
    return b"data: %s\n\n" % encode(event)


def ping(dialect: Dialect) -> bytes:
    """Returns a frame that only keeps the connection alive."""
    if dialect == "messages":
        return encode_event({"type": "ping"})
    return b": ping\n\n"
