"""One socket, for either role: its stream, its parser, and the one timer that notices a stall."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import cast

from afclaude_dialects import limits

from .framing import Head, Parser, too_large

_READ_BYTES = 256 * limits.KB
_KEEP_ALIVE = (("TCP_KEEPIDLE", 60), ("TCP_KEEPALIVE", 60), ("TCP_KEEPINTVL", 15), ("TCP_KEEPCNT", 4))


class Connection(asyncio.StreamReaderProtocol):
    def __init__(self, on_open: Callable[[Connection], None] | None = None) -> None:
        """A server's connection is the one with an `on_open`."""
        self._reader = asyncio.StreamReader(_READ_BYTES)
        super().__init__(self._reader)
        self._clock = asyncio.get_running_loop()
        self._on_open = on_open
        self._timer: asyncio.TimerHandle | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._deadline = self._renewal = 0.0
        self.parser = Parser(reads_requests=on_open is not None)
        self.ended = False  # the peer has closed its side
        self.on_end: Callable[[], object] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, transport)
        self._writer = asyncio.StreamWriter(self.transport, self, self._reader, self._clock)
        handle = transport.get_extra_info("socket")
        with contextlib.suppress(OSError):  # the peer may be gone already
            handle.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            handle.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # NAT devices forget a silent call
            for name, value in _KEEP_ALIVE:
                if hasattr(socket, name):
                    handle.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        if self._on_open:
            self._on_open(self)

    def eof_received(self) -> bool | None:
        self._end()
        return super().eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._end()
        # Both refer back to this object, whose TLS buffers would then wait for the garbage collector.
        self._writer = self.on_end = None
        super().connection_lost(None)  # a reply that came just ahead of a reset stays readable; framing notices a cut

    def _end(self) -> None:
        self.ended = True
        if self.on_end:
            self.on_end()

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
        self._reader.set_exception(TimeoutError())
        if self.transport.is_closing() or self.transport.get_write_buffer_size():
            self.transport.abort()

    def _active(self) -> None:
        if self._renewal:
            self._deadline = self._clock.time() + self._renewal

    async def receive(self) -> bool:
        """Feeds the parser what comes next, unless that is the end."""
        data = await self._reader.read(_READ_BYTES)
        self._active()
        self.parser.feed(data)
        return bool(data)

    async def read_head(self) -> Head | None:
        while (head := self.parser.head()) is None:
            if not await self.receive():
                return None
        return head

    async def read_piece(self) -> bytes:
        """The next piece of the body; nothing at its end."""
        while not self.parser.done:
            if self.parser.buffer and (data := self.parser.body()):
                return data
            if not self.parser.done and not await self.receive():
                self.parser.end_of_input()
        return b""

    async def read_body(self, bytes_per_second: float = float("inf")) -> bytes:
        """What has arrived earns time for the rest, at the given rate."""
        body = bytearray()
        while piece := await self.read_piece():
            body += piece
            self._deadline += len(piece) / bytes_per_second
            if len(body) > limits.BODY_BYTES:
                raise too_large()
        return bytes(body)

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)
            self._active()

    async def drain(self) -> None:
        if self._writer and self.transport.get_write_buffer_size():
            await self._writer.drain()
