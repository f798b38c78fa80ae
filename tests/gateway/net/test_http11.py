"""HTTP as bytes: whole, byte by byte, and beside h11."""

import gzip
from typing import NamedTuple
from unittest import mock

import h11
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from afclaude_gateway.net import http11
from afclaude_gateway.net.http11 import Parser, encode_head
from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

START = b"POST / HTTP/1.1\r\nhost: a\r\n"
CHUNKED = START + b"transfer-encoding: chunked\r\n\r\n"


STATUS_LINES = st.sampled_from([b"HTTP/1.1 200 OK\r\n", b"HTTP/1.1 429 \r\n"])
HEADER_LINES = st.sampled_from([b"X-A: b\r\n", b"x-a:\tc \r\n", b"Empty:\r\n", b"y: \xe9\r\n"])
ODD_BYTES = [bytes([byte]) for byte in b"\r\n :;,\t\0+-0fx"]
# Where to edit, how many bytes to remove there, and what to insert.
EDITS = st.tuples(st.integers(0, 999), st.integers(0, 2), st.sampled_from([b"", *ODD_BYTES]))


class Message(NamedTuple):
    """A request or response as a parser read it."""

    method: str
    target: str
    status: int
    body: bytes
    rest: bytes  # what follows the message


def ours(data, step, requests=True):
    """Feeds our parser `step` bytes at a time. Returns None if the message is incomplete."""
    parser = Parser(requests)
    head = None
    body = b""
    for at in range(0, len(data), step):
        parser.feed(data[at : at + step])
        head = head or parser.next_head()
        if head and not parser.done:
            body += parser.next_body_piece()
        if head and parser.done:
            rest = bytes(parser.buffer) + data[at + step :]
            return Message(head.method, head.target, head.status, body, rest)
    return None


def theirs(data, requests=True):
    """Reads a message with h11. Returns None if it is incomplete."""
    connection = h11.Connection(h11.SERVER if requests else h11.CLIENT)
    if not requests:
        connection.send(h11.Request(method="GET", target="/", headers=[("host", "a")]))
    connection.receive_data(data)
    head = connection.next_event()
    if head is h11.NEED_DATA:
        return None
    body = b""
    while True:
        event = connection.next_event()
        if event is h11.NEED_DATA:
            return None
        if isinstance(event, h11.EndOfMessage):
            break
        body += event.data
    rest, _ = connection.trailing_data
    if requests:
        return Message(head.method.decode(), head.target.decode(), 0, body, rest)
    return Message("", "", head.status_code, body, rest)


@st.composite
def exchanges(draw, requests):
    """Draws a valid request or response, followed by the bytes `next`."""
    pieces = draw(st.lists(st.binary(min_size=1, max_size=20), max_size=3))
    head = START if requests else draw(STATUS_LINES)
    head += b"".join(draw(st.lists(HEADER_LINES, max_size=3)))
    has_length = draw(st.booleans())
    if has_length:
        body = b"".join(pieces)
        return head + b"Content-Length: %d\r\n\r\n" % len(body) + body + b"next"
    size_format = draw(st.sampled_from([b"%x", b"%04X", b"%x;name=value"]))
    chunks = b"".join(size_format % len(piece) + b"\r\n" + piece + b"\r\n" for piece in pieces)
    ending = draw(st.sampled_from([b"0\r\n\r\n", b"0\r\nT: v\r\n\r\n"]))
    return head + b"Transfer-Encoding: Chunked\r\n\r\n" + chunks + ending + b"next"


@pytest.mark.parametrize("requests", [True, False])
@given(data=st.data(), step=st.integers(1, 200))
def test_valid_messages_are_read_as_h11_reads_them(requests, data, step):
    message = data.draw(exchanges(requests))
    read = ours(message, step, requests)
    assert read == theirs(message, requests)
    assert read.rest == b"next"


@settings(max_examples=10 * settings().max_examples)
@given(
    message=exchanges(True), edits=st.lists(EDITS, min_size=1, max_size=2), step=st.integers(1, 200)
)
def test_a_damaged_request_that_is_accepted_means_the_same_to_h11(message, edits, step):
    for at, removed, inserted in edits:
        at = 1 + at % (len(message) - 1)
        message = message[:at] + inserted + message[at + removed :]
    try:
        read = ours(message, step)
    except GatewayError as error:
        assert 400 <= error.status < 500
    else:
        assert read is None or read == theirs(message)


@pytest.mark.parametrize("step", [1, 10**6])
@pytest.mark.parametrize(
    "message, status",
    [
        (START + b"content-length: 1\r\ntransfer-encoding: chunked\r\n\r\n", 400),
        (START + b"content-length: 1\r\ncontent-length: 1\r\n\r\n", 400),
        (START + b"content-length: +1\r\n\r\n", 400),
        (START + b"content-length : 1\r\n\r\n", 400),
        (START + b"transfer-encoding: gzip, chunked\r\n\r\n", 400),
        (START + b"host: b\r\n\r\n", 400),
        (START + b"a: b\r\n folded\r\n\r\n", 400),
        (b"POST / HTTP/1.1\nhost: a\n\n", 400),
        (b"POST / HTTP/1.1\r\n\r\n", 400),
        (CHUNKED + b"1\r\nabc", 400),
        (CHUNKED + b"0x1\r\n", 400),
        (CHUNKED + b"1" * 2000, 400),
        (CHUNKED + b"ffffffff\r\n", 413),
        (CHUNKED + b"0\r\n" + b"a: b\r\n" * 20000, 431),
        (START + b"content-length: %d\r\n\r\n" % (limits.BODY_BYTES + 1), 413),
        (START + b"a: " + b"b" * limits.HEAD_BYTES, 431),
        (START + b"content-encoding: br\r\ncontent-length: 1\r\n\r\nx", 415),
        (START + b"content-encoding: gzip\r\ncontent-length: 4\r\n\r\nnope", 400),
    ],
    ids=lambda value: repr(value)[-44:],
)
def test_ambiguous_or_oversized_framing_is_refused(message, status, step):
    with pytest.raises(GatewayError) as refusal:
        ours(message, step)
    assert refusal.value.status == status


@pytest.mark.parametrize("step", [1, 999])
def test_gzip_is_unpacked(step):
    packed = gzip.compress(b"hello")
    head = START + b"content-encoding: gzip\r\ncontent-length: %d\r\n\r\n" % len(packed)
    assert ours(head + packed, step).body == b"hello"


@pytest.mark.parametrize("step", [1, 3, 999])
def test_blank_lines_before_a_request_are_skipped_however_they_arrive(step):
    read = ours(b"\r\n\r\n" + START + b"\r\n", step)
    assert read.method == "POST"
    assert read.target == "/"


@given(message=exchanges(False), edits=st.lists(EDITS, max_size=2), step=st.integers(1, 200))
def test_the_fast_path_for_whole_chunks_agrees_with_the_general_one(message, edits, step):
    for at, removed, inserted in edits:
        at = len(message) - at % min(len(message), 60)  # in the body
        message = message[:at] + inserted + message[at + removed :]

    def outcome():
        try:
            return ours(message, step, requests=False)
        except GatewayError as error:
            return error.message

    with mock.patch.object(http11, "_take_whole_chunks", return_value=0):
        expected = outcome()
    assert outcome() == expected


def test_a_header_value_cannot_start_another_header():
    with pytest.raises(GatewayError, match="line break"):
        encode_head("GET / HTTP/1.1", {"a": "b\r\nc: d"})
