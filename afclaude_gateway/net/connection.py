"""One socket, of a server or a client: its parser, its flow control, and its deadline.

A reader is a callback that runs straight from each network read. That spares every delta of a
stream the switch to another task.
"""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import NamedTuple, cast

from afclaude_translation import limits

from .http11 import Head, Parser

_MAX_UNREAD_BYTES = 256 * limits.KB
_TIMER_SLACK_SECONDS = 0.05
_KEEP_ALIVE_OPTIONS = (
    ("TCP_KEEPIDLE", 60),
    ("TCP_KEEPALIVE", 60),  # macOS's name for the one above
    ("TCP_KEEPINTVL", 15),
    ("TCP_KEEPCNT", 4),
)


class _Reader(NamedTuple):
    has_enough: Callable[[], object]
    finished: asyncio.Future[None]


class Connection(asyncio.Protocol):
    """An HTTP connection. A server's is the one that has an `on_open`."""

    def __init__(self, on_open: Callable[[Connection], None] | None = None) -> None:
        self.parser = Parser(reads_requests=on_open is not None)
        self.is_ended = False  # the peer has closed its side
        self.was_reset = False  # it has closed without reading all that it was sent
        self.is_congested = False  # the peer has fallen behind, so writes should wait for `drain`
        self.on_end: Callable[[], object] | None = None
        self._on_open = on_open
        self._loop = asyncio.get_running_loop()
        self._reader: _Reader | None = None
        self._is_reading_paused = False
        self._writable = asyncio.Event()
        self._writable.set()
        self._timer: asyncio.TimerHandle | None = None
        self._deadline = 0.0
        self._idle_seconds = 0.0  # if set, each read and write moves the deadline
        self._has_timed_out = False

    # What asyncio calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        with contextlib.suppress(OSError):  # the peer may be gone already
            _set_socket_options(transport.get_extra_info("socket"))
        if self._on_open:
            self._on_open(self)

    def data_received(self, data: bytes) -> None:
        self.parser.feed(data)
        if self._run_reader():
            return
        if self._on_open is None:
            self._writable.set()  # an early response ends the wait to send the rest of a request
        if len(self.parser.buffer) > _MAX_UNREAD_BYTES and not self._is_reading_paused:
            self._is_reading_paused = True
            self.transport.pause_reading()

    def eof_received(self) -> bool:
        self._end()
        return self._on_open is not None  # a client that has only stopped sending can be answered

    def connection_lost(self, exc: Exception | None) -> None:
        # A response that came just before a reset stays readable. The parser notices a cut.
        self.was_reset = isinstance(exc, ConnectionError)
        if self._timer:
            self._timer.cancel()
        self.resume_writing()
        self._end()
        self.on_end = None  # a cycle through it would leave the TLS buffers to the collector

    def pause_writing(self) -> None:
        self.is_congested = True
        self._writable.clear()

    def resume_writing(self) -> None:
        self.is_congested = False
        self._writable.set()

    # Deadlines.

    def set_timeout(self, seconds: float) -> None:
        """Makes reads and writes fail from this many seconds on."""
        self._idle_seconds = 0
        self._deadline = self._loop.time() + seconds
        if self.transport.is_closing() or (self._timer and self._timer.when() <= self._deadline):
            return
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_at(self._deadline, self._check_deadline)

    def set_idle_timeout(self, seconds: float) -> None:
        """Makes reads and writes fail once there has been neither for this many seconds."""
        self.set_timeout(seconds)
        self._idle_seconds = seconds

    def _check_deadline(self) -> None:
        self._timer = None
        if self._deadline > self._loop.time() + _TIMER_SLACK_SECONDS:
            self._timer = self._loop.call_at(self._deadline, self._check_deadline)
            return
        self._has_timed_out = True
        self._run_reader()
        if self.transport.is_closing() or self.transport.get_write_buffer_size():
            self.transport.abort()

    # Reading.

    async def read_until(self, has_enough: Callable[[], object]) -> None:
        """Calls `has_enough` now and after each read, until it says so or the input ends."""
        finished = self._loop.create_future()
        self._reader = _Reader(has_enough, finished)
        try:
            self._run_reader()
            if self._is_reading_paused and not finished.done():
                self._is_reading_paused = False
                self.transport.resume_reading()
            await finished
        finally:
            self._reader = None
            del finished  # with an exception in it, it would form a cycle through this frame

    async def read_head(self) -> Head | None:
        """Returns the next head, or None if the input ends first."""
        head = None

        def has_head() -> bool:
            nonlocal head
            head = self.parser.next_head()
            return head is not None

        await self.read_until(has_head)
        return head

    async def read_pieces(self, consume: Callable[[bytes], bool]) -> bool:
        """Passes the body to `consume` as it arrives.

        Returns True as soon as `consume` asks for a pause by returning True, and False at the end.
        """
        parser = self.parser
        wants_pause = False

        def pass_on() -> bool:
            nonlocal wants_pause
            while parser.buffer and not parser.done and not wants_pause:
                data = parser.next_body_piece()
                if not data:
                    break
                wants_pause = consume(data)
            return wants_pause or parser.done

        await self.read_until(pass_on)
        if not wants_pause and not parser.done:
            parser.end_of_input()
        return wants_pause

    async def read_body(self, bytes_per_second: float = float("inf")) -> bytes:
        """Returns the whole body. What arrives earns time for the rest, at the given rate."""
        body = bytearray()

        def collect(piece: bytes) -> bool:
            body.extend(piece)
            self._deadline += len(piece) / bytes_per_second
            return len(body) > self.parser.max_body_bytes

        if await self.read_pieces(collect):
            raise self.parser.too_large_error()
        return bytes(body)

    def _run_reader(self) -> bool:
        """Shows the input to whoever waits for it. Returns False if nobody does."""
        if self._reader is None:
            return False
        has_enough, finished = self._reader
        if finished.done():
            return False
        if self._idle_seconds:
            self._deadline = self._loop.time() + self._idle_seconds
        try:
            if self._has_timed_out:
                raise TimeoutError
            if has_enough() or self.is_ended:
                finished.set_result(None)
        except Exception as error:
            finished.set_exception(error)
            del finished  # as in `read_until`
        return True

    def _end(self) -> None:
        self.is_ended = True
        if self.on_end:
            self.on_end()
        self._run_reader()

    # Writing.

    def write(self, data: bytes) -> None:
        """Sends data, or drops it if the connection is closing."""
        if self.transport.is_closing():
            return
        self.transport.write(data)
        if self._idle_seconds:
            self._deadline = self._loop.time() + self._idle_seconds

    async def drain(self) -> None:
        """Waits until the peer has caught up."""
        await self._writable.wait()


def _set_socket_options(sock: socket.socket) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # NAT devices drop a silent call
    for name, value in _KEEP_ALIVE_OPTIONS:
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
