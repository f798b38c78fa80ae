"""HTTP/1.1 framing, for both a server and a client, with no I/O.

Framing that two parsers could read differently is refused: folded or bare-LF lines, two lengths, a
length beside chunks, and any transfer coding but `chunked`. Upgrades and multi-member gzip are not
supported.
"""

from __future__ import annotations

import enum
import re
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

TOKEN = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"  # noqa: S105
LAST_CHUNK = b"0\r\n\r\n"
_REQUEST_LINE = re.compile(rf"({TOKEN}) ([!-~]+) HTTP/1\.([01])")
_STATUS_LINE = re.compile(r"HTTP/1\.([01]) ([1-5][0-9][0-9])(?: [\t -~\x80-\xff]*)?")
_HEADER_LINE = re.compile(rf"({TOKEN}):([\t -~\x80-\xff]*)")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_CHUNK_SIZE_LINE = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;[\t -~\x80-\xff]*)?\r\n")
_PLAIN_SIZE_LINE = re.compile(rb"([1-9a-fA-F][0-9a-fA-F]{0,4})\r\n")
_UNREPEATABLE_HEADERS = ("host", "content-length", "transfer-encoding")
_MAX_CHUNK_SIZE_LINE = 1024


class Head(NamedTuple):
    """The first line and the headers of a request or a response."""

    method: str
    target: str
    status: int
    headers: dict[str, str]  # names in lower case
    is_http10: bool

    @property
    def keep_alive(self) -> bool:
        """Whether the connection may carry another message after this one."""
        return not self.is_http10 and "close" not in self.headers.get("connection", "").lower()


def encode_head(first_line: str, headers: Mapping[str, object]) -> bytes:
    """Returns a head as bytes. No value can start another header."""
    lines = [first_line]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    if any("\r" in line or "\n" in line for line in lines):
        raise GatewayError("A header holds a line break.")
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def encode_chunk(data: bytes) -> bytes:
    """Returns data as one chunk. No data gives no chunk, since an empty one would end the body."""
    return b"%x\r\n%s\r\n" % (len(data), data) if data else b""


def _protocol_error(problem: str, status: int = 400) -> GatewayError:
    return GatewayError(f"Bad HTTP: {problem}.", status=status)


class _Framing(enum.Enum):
    LENGTH = enum.auto()
    CHUNKED = enum.auto()
    UNTIL_CLOSE = enum.auto()


class Parser:
    """Parses messages one after another: feed it, take a head, then take the body until `done`."""

    def __init__(self, reads_requests: bool) -> None:
        self.buffer = bytearray()
        self.done = True  # there is no more body to take
        self.max_body_bytes = limits.BODY_BYTES if reads_requests else limits.RESPONSE_BYTES
        self._reads_requests = reads_requests
        self._searched = 0  # how much of the buffer has no end of a head in it
        self._framing = _Framing.LENGTH
        self._remaining = 0  # bytes of the body, or of the current chunk
        self._is_in_chunk = False
        self._trailer_bytes: int | None = None  # None until the last chunk has come
        self._is_readable = True  # the body's Content-Encoding is a known one
        self._decompressor: zlib._Decompress | None = None

    def feed(self, data: bytes) -> None:
        """Takes bytes from the network."""
        self.buffer += data

    def next_head(self) -> Head | None:
        """Returns the next message's head, or None if it is not complete yet."""
        while self.buffer.startswith(b"\r\n"):  # some clients end a body with one
            del self.buffer[:2]
        end = _END_OF_HEAD.search(self.buffer, self._searched, limits.HEAD_BYTES)
        if end is None:
            if len(self.buffer) >= limits.HEAD_BYTES:
                kilobytes = limits.HEAD_BYTES // limits.KB
                raise _protocol_error(f"the headers are larger than {kilobytes} KB", 431)
            self._searched = max(len(self.buffer) - 4, 0)
            return None
        text = self.buffer[: end.end()].decode("latin-1")
        del self.buffer[: len(text)]
        self._searched = 0
        if not text.endswith("\r\n\r\n"):
            raise _protocol_error("lines must end in CRLF")
        first_line, *header_lines = text[:-4].split("\r\n")
        head = self._parse_head(first_line, _parse_headers(header_lines))
        self._choose_framing(head)
        self._choose_decompressor(head)
        return head

    def next_body_piece(self) -> bytes:
        """Returns all of the body that has arrived and was not taken yet."""
        self._check_is_readable()
        data = self._take_chunks() if self._framing is _Framing.CHUNKED else self._take_plain()
        if self._decompressor and data:
            return self._decompress(self._decompressor, data)
        return data

    def end_of_input(self) -> None:
        """Takes the end of the connection, which only some bodies may end with."""
        if self._framing is not _Framing.UNTIL_CLOSE:
            raise _protocol_error("the connection closed in the middle of a body")
        self.done = True

    def too_large_error(self) -> GatewayError:
        """Returns the error for a body past the limit."""
        size = f"larger than {self.max_body_bytes // limits.MB} MB"
        if self._reads_requests:
            return GatewayError(f"The body is {size}.", "Send fewer or smaller attachments.", 413)
        hint = "Ask for less at once, such as a smaller batch of embeddings, or for base64."
        return GatewayError(f"The deployment's response is {size}.", hint, 413).without_retry()

    def _parse_head(self, first_line: str, headers: dict[str, str]) -> Head:
        pattern = _REQUEST_LINE if self._reads_requests else _STATUS_LINE
        match = pattern.fullmatch(first_line)
        if not match:
            raise _protocol_error("the first line is not HTTP/1.1")
        if not self._reads_requests:
            return Head("", "", int(match[2]), headers, is_http10=match[1] == "0")
        if match[3] == "1" and "host" not in headers:
            raise _protocol_error("Host is missing")
        return Head(match[1], match[2], 0, headers, is_http10=match[3] == "0")

    def _choose_framing(self, head: Head) -> None:
        """Decides where the body ends, in the order of RFC 9112, section 6.3."""
        coding = head.headers.get("transfer-encoding")
        length = head.headers.get("content-length")
        self._framing = _Framing.LENGTH
        self._remaining = 0
        self._is_in_chunk = False
        self._trailer_bytes = None
        if 100 <= head.status < 200 or head.status in (204, 304):
            pass  # these have no body
        elif coding is not None:
            if length is not None or head.is_http10 or coding.lower() != "chunked":
                raise _protocol_error(
                    "Transfer-Encoding must be 'chunked', on HTTP/1.1 and without Content-Length"
                )
            self._framing = _Framing.CHUNKED
        elif length is not None:
            if not re.fullmatch("[0-9]{1,19}", length):
                raise _protocol_error("Content-Length is not a number")
            self._expect(int(length))
        elif not self._reads_requests:
            self._framing = _Framing.UNTIL_CLOSE
        self.done = self._framing is _Framing.LENGTH and self._remaining == 0

    def _expect(self, size: int) -> None:
        if size > self.max_body_bytes:
            raise self.too_large_error()
        self._remaining = size

    def _choose_decompressor(self, head: Head) -> None:
        encoding = head.headers.get("content-encoding", "identity").lower()
        self._is_readable = encoding in ("identity", "gzip", "deflate")
        if not self._reads_requests:  # a request may have an answer that needs no body
            self._check_is_readable()
        self._decompressor = None
        if encoding != "identity":
            self._decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header

    def _check_is_readable(self) -> None:
        if not self._is_readable:
            raise _protocol_error("Content-Encoding must be gzip, deflate or none", 415)

    def _take_plain(self) -> bytes:
        size = len(self.buffer)
        if self._framing is _Framing.LENGTH:
            size = min(size, self._remaining)
            self._remaining -= size
            self.done = self._remaining == 0
        data = bytes(memoryview(self.buffer)[:size])
        del self.buffer[:size]
        return data

    def _take_chunks(self) -> bytes:
        buffer = self.buffer
        pieces: list[bytearray] = []
        is_between_chunks = not self._is_in_chunk and self._trailer_bytes is None
        position = _take_whole_chunks(buffer, pieces) if is_between_chunks else 0
        while position < len(buffer) and self._trailer_bytes is None:
            if not self._is_in_chunk:
                line = _CHUNK_SIZE_LINE.match(buffer, position, position + _MAX_CHUNK_SIZE_LINE)
                if line is None:
                    self._check_partial_size_line(position)
                    break
                position = line.end()
                self._expect(int(line[1], 16))
                if self._remaining == 0:
                    self._trailer_bytes = 0
                    break
                self._is_in_chunk = True
            piece = buffer[position : position + self._remaining]
            pieces.append(piece)
            position += len(piece)
            self._remaining -= len(piece)
            if len(buffer) < position + 2:
                break
            if not buffer.startswith(b"\r\n", position):
                raise _protocol_error("a chunk does not end in CRLF")
            position += 2
            self._is_in_chunk = False
        del buffer[:position]
        if self._trailer_bytes is not None:
            self._trailer_bytes = self._skip_trailer(self._trailer_bytes)
        return b"".join(pieces)

    def _check_partial_size_line(self, position: int) -> None:
        is_whole_line = self.buffer.find(b"\n", position) >= 0
        if is_whole_line or len(self.buffer) - position >= _MAX_CHUNK_SIZE_LINE:
            raise _protocol_error("a chunk's size is not a hexadecimal number")

    def _skip_trailer(self, skipped: int) -> int:
        """Checks and drops the trailer's lines. Returns how many bytes it has had in all."""
        while self.buffer and not self.done:
            end = self.buffer.find(b"\n") + 1
            if skipped + (end or len(self.buffer)) > limits.HEAD_BYTES:
                raise _protocol_error("the trailer is too large", 431)
            if not end:
                break
            line = self.buffer[:end].decode("latin-1")
            del self.buffer[:end]
            skipped += end
            self.done = line == "\r\n"
            if not self.done:
                _parse_headers([line.removesuffix("\r\n")])
        return skipped

    def _decompress(self, decompressor: zlib._Decompress, data: bytes) -> bytes:
        try:
            data = decompressor.decompress(data, self.max_body_bytes)
        except zlib.error:
            raise _protocol_error("the body is not the gzip that it claims to be") from None
        if decompressor.unconsumed_tail:
            raise self.too_large_error()
        if decompressor.unused_data:
            raise _protocol_error("something follows the end of the gzip body")
        return data


def _take_whole_chunks(buffer: bytearray, pieces: list[bytearray]) -> int:
    """The fast path for chunks that have arrived whole. Returns where the last of them ends."""
    position = 0
    while line := _PLAIN_SIZE_LINE.match(buffer, position):
        start = line.end()
        end = start + int(line[1], 16)
        if buffer[end : end + 2] != b"\r\n":
            break
        pieces.append(buffer[start:end])
        position = end + 2
    return position


def _parse_headers(lines: list[str]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for line in lines:
        match = _HEADER_LINE.fullmatch(line)
        if not match:
            raise _protocol_error("a header line is malformed")
        name = match[1].lower()
        value = match[2].strip(" \t")
        if name not in headers:
            headers[name] = value
        elif name in _UNREPEATABLE_HEADERS:
            raise _protocol_error(f"{name} is given twice")
        else:
            headers[name] += f", {value}"
    return headers
