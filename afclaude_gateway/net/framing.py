"""HTTP/1.1 framing for both roles, with no I/O.

Framing that two parsers could read differently is refused: folded or bare-LF lines, two lengths, a length
beside chunks, and any transfer coding but `chunked`. Upgrades and multi-member gzip are left out.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from afclaude_dialects import limits
from afclaude_dialects.errors import Fault

TOKEN = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"  # noqa: S105
LAST_CHUNK = b"0\r\n\r\n"
_REQUEST_LINE = re.compile(rf"({TOKEN}) ([!-~]+) HTTP/1\.([01])")
_STATUS_LINE = re.compile(r"HTTP/1\.([01]) ([1-5][0-9][0-9])(?: [\t -~\x80-\xff]*)?")
_FIELD = re.compile(rf"({TOKEN}):([\t -~\x80-\xff]*)")
_HEAD_END = re.compile(rb"\n\r?\n")
_CHUNK_LINE = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;[\t -~\x80-\xff]*)?\r\n")
_SINGLE = ("host", "content-length", "transfer-encoding")
_LONGEST_CHUNK_LINE = 1024


class Head(NamedTuple):
    method: str
    target: str
    status: int
    headers: dict[str, str]  # names in lower case
    legacy: bool  # HTTP/1.0

    @property
    def keep_alive(self) -> bool:
        return not self.legacy and "close" not in self.headers.get("connection", "").lower()


def head_bytes(first_line: str, headers: Mapping[str, object]) -> bytes:
    lines = [first_line, *[f"{name}: {value}" for name, value in headers.items()]]
    if any("\r" in line or "\n" in line for line in lines):
        raise Fault("A header holds a line break.")
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data) if data else b""


def too_large() -> Fault:
    return Fault(f"The body is larger than {limits.BODY_BYTES // limits.MB} MB.", "Send fewer or smaller attachments.", 413)


def _bad(what: str, status: int = 400) -> Fault:
    return Fault(f"Bad HTTP: {what}.", status=status)


class Parser:
    """Feed it bytes, take a head, then take the body's pieces until it is `done`."""

    def __init__(self, reads_requests: bool) -> None:
        self._reads_requests = reads_requests
        self.buffer = bytearray()
        self.done = True
        self._searched = 0
        self._left: int | None = 0  # of the body or the current chunk; None when the end of the connection ends it
        self._chunks = ""  # what comes next in a chunked body: size, data or trailer
        self._trailer_bytes = 0
        self._unzip: zlib._Decompress | None = None

    def feed(self, data: bytes) -> None:
        self.buffer += data

    def head(self) -> Head | None:
        while self.buffer.startswith(b"\r\n"):  # some clients end a body with one
            del self.buffer[:2]
        end = _HEAD_END.search(self.buffer, self._searched, limits.HEAD_BYTES)
        if end is None:
            if len(self.buffer) >= limits.HEAD_BYTES:
                raise _bad(f"the headers are larger than {limits.HEAD_BYTES // limits.KB} KB", 431)
            self._searched = max(len(self.buffer) - 4, 0)
            return None
        text, self._searched = self.buffer[: end.end()].decode("latin-1"), 0
        del self.buffer[: len(text)]
        if not text.endswith("\r\n\r\n"):
            raise _bad("lines must end in CRLF")
        first, *fields = text[:-4].split("\r\n")
        head = self._head_of(first, _headers(fields))
        self._frame_body(head)
        return head

    def _head_of(self, line: str, headers: dict[str, str]) -> Head:
        found = (_REQUEST_LINE if self._reads_requests else _STATUS_LINE).fullmatch(line)
        if not found:
            raise _bad("the first line is not HTTP/1.1")
        if not self._reads_requests:
            return Head("", "", int(found[2]), headers, found[1] == "0")
        if found[3] == "1" and "host" not in headers:
            raise _bad("Host is missing")
        return Head(found[1], found[2], 0, headers, found[3] == "0")

    def _frame_body(self, head: Head) -> None:
        coding, length = head.headers.get("transfer-encoding"), head.headers.get("content-length")
        self._chunks, self._left, self._trailer_bytes = "", 0, 0
        if 100 <= head.status < 200 or head.status in (204, 304):
            pass
        elif coding is not None:
            if length is not None or head.legacy or coding.lower() != "chunked":
                raise _bad("Transfer-Encoding must be 'chunked', on HTTP/1.1 and without Content-Length")
            self._chunks = "size"
        elif length is not None:
            if not re.fullmatch("[0-9]{1,19}", length):
                raise _bad("Content-Length is not a number")
            self._left = int(length)
            if self._left > limits.BODY_BYTES:
                raise too_large()
        elif not self._reads_requests:
            self._left = None
        self.done = self._left == 0 and not self._chunks
        packing = head.headers.get("content-encoding", "identity").lower()
        if packing not in ("identity", "gzip", "deflate"):
            raise _bad("Content-Encoding must be gzip, deflate or none", 415)
        self._unzip = None if packing == "identity" else zlib.decompressobj(zlib.MAX_WBITS | 32)

    def body(self) -> bytes:
        """All of the body that has arrived and was not taken yet."""
        if self._chunks:
            data = self._dechunk()
        else:
            data = bytes(memoryview(self.buffer)[: self._left])
            del self.buffer[: len(data)]
            if self._left is not None:
                self._left -= len(data)
                self.done = self._left == 0
        return self._unzipped(self._unzip, data) if self._unzip and data else data

    def end_of_input(self) -> None:
        if self._left is not None:
            raise _bad("the connection closed in the middle of a body")
        self.done = True

    def _dechunk(self) -> bytes:
        buffer, at, pieces, left = self.buffer, 0, [], self._left or 0
        while at < len(buffer) and not self.done:
            if self._chunks == "data":
                piece = buffer[at : at + left]
                pieces.append(piece)
                at, left = at + len(piece), left - len(piece)
                if len(buffer) < at + 2:
                    break
                if not buffer.startswith(b"\r\n", at):
                    raise _bad("a chunk does not end in CRLF")
                at, self._chunks = at + 2, "size"
            elif self._chunks == "size":
                line = _CHUNK_LINE.match(buffer, at, at + _LONGEST_CHUNK_LINE)
                if line is None:
                    if buffer.find(b"\n", at) >= 0 or len(buffer) - at >= _LONGEST_CHUNK_LINE:
                        raise _bad("a chunk's size is not a hexadecimal number")
                    break
                at, left = line.end(), int(line[1], 16)
                self._chunks = "data" if left else "trailer"
                if left > limits.BODY_BYTES:
                    raise too_large()
            else:
                end = buffer.find(b"\n", at) + 1
                if self._trailer_bytes + (end or len(buffer)) - at > limits.HEAD_BYTES:
                    raise _bad("the trailer is too large", 431)
                if not end:
                    break
                field = buffer[at:end].decode("latin-1")
                at, self._trailer_bytes, self.done = end, self._trailer_bytes + len(field), field == "\r\n"
                if not self.done:
                    _headers([field.removesuffix("\r\n")])
        self._left = left
        del buffer[:at]
        return b"".join(pieces)

    @staticmethod
    def _unzipped(unzip: zlib._Decompress, data: bytes) -> bytes:
        try:
            data = unzip.decompress(data, limits.BODY_BYTES)
        except zlib.error:
            raise _bad("the body is not the gzip that it claims to be") from None
        if unzip.unconsumed_tail:
            raise too_large()
        if unzip.unused_data:
            raise _bad("something follows the end of the gzip body")
        return data


def _headers(lines: list[str]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for line in lines:
        field = _FIELD.fullmatch(line)
        if not field:
            raise _bad("a header line is malformed")
        name, value = field[1].lower(), field[2].strip(" \t")
        if name in headers and name in _SINGLE:
            raise _bad(f"{name} is given twice")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers
