"""Accepts connections and hands each request to one handler. A client that leaves cancels its handler."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus

from afclaude_dialects import errors, limits
from afclaude_dialects.data import encode
from afclaude_dialects.errors import Fault

from .connection import Connection
from .framing import LAST_CHUNK, Head, chunk, head_bytes

_REASONS = {status.value: status.phrase for status in HTTPStatus}


class Exchange:
    """One request, and the means to answer it whole or as a stream."""

    def __init__(self, connection: Connection, head: Head) -> None:
        self._connection, self.head = connection, head
        self.keep_alive = head.keep_alive
        self.started = False

    async def read_body(self) -> bytes:
        if self.head.headers.get("expect", "").lower() == "100-continue":
            self._connection.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            body = await self._connection.read_body(limits.SENDER_BYTES_PER_SECOND)
        except TimeoutError:
            raise _too_slow() from None
        self._connection.allow(limits.SILENCE_SECONDS, of_silence=True)
        return body

    def reply(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        head = self._head(status, {**headers, "content-type": "application/json", "content-length": len(body)})
        self._connection.write(head if self.head.method == "HEAD" else head + body)

    def stream(self, headers: Mapping[str, str], data: bytes, last: bool = False) -> bool:
        """True when the client has fallen behind, so that more should wait for `drain`."""
        head = b""
        if not self.started:
            usual = {"content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache", "x-accel-buffering": "no"}
            head = self._head(200, {**headers, **usual, **({} if self.head.legacy else {"transfer-encoding": "chunked"})})
        self._connection.write(head + data if self.head.legacy else head + chunk(data) + LAST_CHUNK * last)
        return self._connection.congested

    async def drain(self) -> None:
        await self._connection.drain()

    def _head(self, status: int, headers: dict[str, object]) -> bytes:
        self.started, self.keep_alive = True, self.keep_alive and self._connection.parser.done
        return head_bytes(
            f"HTTP/1.1 {status} {_REASONS.get(status, 'Error')}",
            headers if self.keep_alive else {**headers, "connection": "close"},
        )


def _too_slow() -> Fault:
    return Fault("The request arrived too slowly.", status=408)


def listen(host: str, port: int, setting: str) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=limits.CONNECTIONS
        )
    except OSError as error:
        reserved = " Windows reserves some ports that nothing uses." * (os.name == "nt")
        raise Fault(
            f"Cannot listen on {host}:{port}: {error.strerror}.{reserved}", f"Choose another port with {setting}."
        ) from None


class Server:
    def __init__(self, handler: Callable[[Exchange], Awaitable[None]]) -> None:
        self._handler = handler
        self._tasks: dict[Connection, asyncio.Task[None]] = {}
        self._idle: dict[Connection, None] = {}  # oldest first
        self._stopping = False

    async def start(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: Connection(self._accept), sock=listener, backlog=limits.CONNECTIONS)

    async def stop(self, seconds: float) -> None:
        """Stops accepting, closes idle connections, gives the rest some time, and then cancels them."""
        self._stopping = True
        self._server.close()
        for connection in self._idle:
            connection.transport.close()
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=seconds)
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _accept(self, connection: Connection) -> None:
        full = len(self._tasks) >= limits.CONNECTIONS
        if full and self._idle:
            oldest = next(iter(self._idle))
            del self._idle[oldest]
            oldest.transport.abort()
            full = False
        self._tasks[connection] = asyncio.ensure_future(self._serve(connection, full))
        self._tasks[connection].add_done_callback(lambda _: self._tasks.pop(connection))

    async def _serve(self, connection: Connection, full: bool) -> None:
        try:
            with contextlib.suppress(OSError):  # the client left, or stalled
                try:
                    if full:
                        raise Fault(f"The gateway already has {limits.CONNECTIONS} busy connections.", "Try again.", 503)
                    while await self._next_exchange(connection):
                        pass
                    unread = not connection.parser.done
                except Fault as fault:
                    Exchange(connection, Head("", "", 0, {}, legacy=True)).reply(
                        fault.status, {}, encode(errors.render(fault, "messages"))
                    )
                    unread = True
                await connection.drain()
                if unread:  # closing on unread bytes sends a reset, which can overtake the refusal
                    connection.allow(limits.GRACE_SECONDS)
                    await connection.read_until(connection.parser.buffer.clear)
        finally:
            connection.transport.close()

    async def _next_exchange(self, connection: Connection) -> bool:
        self._idle[connection] = None
        try:
            head = await self._next_head(connection)
        finally:
            self._idle.pop(connection, None)
        if head is None:
            return False
        exchange, connection.on_end = Exchange(connection, head), self._tasks[connection].cancel
        if connection.ended:
            connection.on_end()  # takes effect at the first wait, so an answer that needs none still goes out
        await self._handler(exchange)
        await connection.drain()
        connection.on_end = None
        return exchange.keep_alive and not self._stopping

    @staticmethod
    async def _next_head(connection: Connection) -> Head | None:
        connection.allow(limits.KEEP_ALIVE_SECONDS)
        await connection.read_until(lambda: connection.parser.buffer)
        connection.allow(limits.SENDER_SECONDS)
        try:
            return await connection.read_head()
        except TimeoutError:
            raise _too_slow() from None
