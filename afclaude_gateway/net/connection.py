"""One socket, for either role: its parser, its flow control, and the one timer that notices a stall."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import cast

from afclaude_dialects import limits

from .framing import Head, Parser, too_large

_UNREAD_BYTES = 256 * limits.KB
_KEEP_ALIVE = (("TCP_KEEPIDLE", 60), ("TCP_KEEPALIVE", 60), ("TCP_KEEPINTVL", 15), ("TCP_KEEPCNT", 4))


class Connection(asyncio.Protocol):
    def __init__(self, on_open: Callable[[Connection], None] | None = None) -> None:
        """A server's connection is the one with an `on_open`."""
        self._clock = asyncio.get_running_loop()
        self._on_open = on_open
        self._timer: asyncio.TimerHandle | None = None
        self._reader: tuple[Callable[[], object], asyncio.Future[None]] | None = None
        self._writable = asyncio.Event()
        self._writable.set()
        self._late = self._paused = False
        self._deadline = self._renewal = 0.0
        self.parser = Parser(reads_requests=on_open is not None)
        self.ended = False  # the peer has closed its side
        self.on_end: Callable[[], object] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        handle = transport.get_extra_info("socket")
        with contextlib.suppress(OSError):  # the peer may be gone already
            handle.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            handle.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # NAT devices forget a silent call
            for name, value in _KEEP_ALIVE:
                if hasattr(socket, name):
                    handle.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        if self._on_open:
            self._on_open(self)

    def data_received(self, data: bytes) -> None:
        self.parser.feed(data)
        if not self._offer() and len(self.parser.buffer) > _UNREAD_BYTES and not self._paused:
            self._paused = True
            self.transport.pause_reading()

    def eof_received(self) -> bool:
        self._end()
        return self._on_open is not None  # a client that has only stopped sending can still be answered

    def connection_lost(self, exc: Exception | None) -> None:
        """A reply that came just ahead of a reset stays readable; framing notices a cut."""
        if self._timer:
            self._timer.cancel()
        self._writable.set()
        self._end()
        self.on_end = None  # it refers back to this object, whose TLS buffers would then wait for the garbage collector

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def _end(self) -> None:
        self.ended = True
        if self.on_end:
            self.on_end()
        self._offer()

    def allow(self, seconds: float, *, of_silence: bool = False) -> None:
        """Sets the deadline for reads and writes: from now, or from the last of them."""
        self._deadline, self._renewal = self._clock.time() + seconds, seconds if of_silence else 0
        if not self.transport.is_closing() and (self._timer is None or self._timer.when() > self._deadline):
            if self._timer:
                self._timer.cancel()
            self._timer = self._clock.call_at(self._deadline, self._check_deadline)

    def _check_deadline(self) -> None:
        self._timer = None
        if self._deadline > self._clock.time() + 0.05:
            self._timer = self._clock.call_at(self._deadline, self._check_deadline)
            return
        self._late = True
        self._offer()
        if self.transport.is_closing() or self.transport.get_write_buffer_size():
            self.transport.abort()

    def _active(self) -> None:
        if self._renewal:
            self._deadline = self._clock.time() + self._renewal

    async def read_until(self, enough: Callable[[], object]) -> None:
        """Ends when `enough` says so, or with the input. It is called from each read, which spares a delta a task switch."""
        done = self._clock.create_future()
        self._reader = enough, done
        try:
            self._offer()
            if self._paused and not done.done():
                self._paused = False
                self.transport.resume_reading()
            await done
        finally:
            self._reader = None
            del done  # with a failure it would form a cycle through this frame

    def _offer(self) -> bool:
        """Shows the input to whoever waits for it, if anyone does."""
        if self._reader is None or self._reader[1].done():
            return False
        self._active()
        try:
            if self._late:
                raise TimeoutError
            if self._reader[0]() or self.ended:
                self._reader[1].set_result(None)
        except Exception as error:
            self._reader[1].set_exception(error)
        return True

    async def read_head(self) -> Head | None:
        head = None

        def whole() -> bool:
            nonlocal head
            head = self.parser.head()
            return head is not None

        await self.read_until(whole)
        return head

    async def read_pieces(self, take: Callable[[bytes], bool]) -> bool:
        """Hands over the body as it arrives, until `take` has had enough for now (True) or the body ends."""
        enough = False

        def hand_over() -> bool:
            nonlocal enough
            while not enough and not self.parser.done and self.parser.buffer and (data := self.parser.body()):
                enough = take(data)
            return enough or self.parser.done

        await self.read_until(hand_over)
        if not enough and not self.parser.done:
            self.parser.end_of_input()
        return enough

    async def read_body(self, bytes_per_second: float = float("inf")) -> bytes:
        """What has arrived earns time for the rest, at the given rate."""
        body = bytearray()

        def keep(piece: bytes) -> bool:
            body.extend(piece)
            self._deadline += len(piece) / bytes_per_second
            return len(body) > limits.BODY_BYTES

        if await self.read_pieces(keep):
            raise too_large()
        return bytes(body)

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)
            self._active()

    @property
    def congested(self) -> bool:
        return not self._writable.is_set()

    async def drain(self) -> None:
        await self._writable.wait()
