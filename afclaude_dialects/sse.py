"""Server-sent events as bytes. A frame is one event with its closing blank line, exactly as it came."""

from __future__ import annotations

import re

from . import limits
from .data import JSON, Malformed, encode

DONE = b"data: [DONE]\n\n"
_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")


class Splitter:
    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        if self._pending:
            searched = max(len(self._pending) - 3, 0)
            self._pending += data
            if not ((b"\n" in data or b"\r" in data) and _BLANK_LINE.search(self._pending, searched)):
                if len(self._pending) > limits.EVENT_BYTES:
                    raise Malformed(f"one event is larger than {limits.EVENT_BYTES // limits.MB} MB")
                return []
            data, self._pending = bytes(self._pending), bytearray()
        if b"\r" in data:
            edges = [0, *(found.end() for found in _BLANK_LINE.finditer(data))]
            self._pending += data[edges[-1] :]
            return [data[start:end] for start, end in zip(edges, edges[1:])]
        *frames, rest = data.split(b"\n\n")
        self._pending += rest
        return [frame + b"\n\n" for frame in frames]


def data_of(frame: bytes) -> bytes:
    found = []
    # bytes.splitlines breaks at CR and LF alone; str.splitlines would break at U+2028 too.
    for line in frame.removeprefix(b"\xef\xbb\xbf").splitlines():
        if line[:5] == b"data:":
            found.append(line[5:])
    return b"\n".join(found).strip()


def frame_of(event: JSON) -> bytes:
    if "type" in event:
        return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), encode(event))
    return b"data: %s\n\n" % encode(event)


def ping(dialect: str) -> bytes:
    return frame_of({"type": "ping"}) if dialect == "messages" else b": ping\n\n"
