"""An HTTP server that hands each request to one handler. A client that leaves cancels it."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError, render_error
from afclaude_translation.jsonutil import encode

from ..system import resources
from .connection import Connection
from .http11 import LAST_CHUNK, Head, encode_chunk, encode_head
from .origin import Origin
from .peer import Peer

_REASON_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # or nginx would hold the events back
}
_UNPARSED_HEAD = Head("", "", 0, {}, is_http10=True)


class Exchange:
    """One request, and the means to answer it whole or as a stream."""

    def __init__(self, connection: Connection, head: Head, peer: Peer) -> None:
        self.head = head
        self.peer = peer  # the same for each request of a connection
        self.keep_alive = head.keep_alive
        self.has_started = False  # the response's head has been sent
        self.encode_failure: Callable[[GatewayError], bytes] | None = None  # ends a broken stream
        self._connection = connection

    async def read_body(self) -> bytes:
        """Returns the request's body."""
        if self.head.headers.get("expect", "").lower() == "100-continue":
            self._connection.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            body = await self._connection.read_body(limits.SENDER_BYTES_PER_SECOND)
        except TimeoutError:
            raise _too_slow_error() from None
        self._connection.set_idle_timeout(limits.SILENCE_SECONDS)
        return body

    def respond(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        """Sends a whole response, which is JSON unless the headers name another type."""
        typed = {"content-type": "application/json", **headers}
        head = self._encode_head(status, {**typed, "content-length": len(body)})
        self._connection.write(head if self.head.method == "HEAD" else head + body)

    def stream(self, headers: Mapping[str, str], data: bytes, is_last: bool = False) -> bool:
        """Sends part of an event stream. Returns True if more should wait for `drain`."""
        if not self.head.is_http10:
            data = encode_chunk(data) + LAST_CHUNK if is_last else encode_chunk(data)
        if not self.has_started:
            framing = {} if self.head.is_http10 else {"transfer-encoding": "chunked"}
            data = self._encode_head(200, {**headers, **_STREAM_HEADERS, **framing}) + data
        self._connection.write(data)
        return self._connection.is_congested

    async def drain(self) -> None:
        """Waits until the client has caught up."""
        await self._connection.drain()

    def _encode_head(self, status: int, headers: dict[str, object]) -> bytes:
        self.has_started = True
        self.keep_alive = self.keep_alive and self._connection.parser.done
        if not self.keep_alive:
            headers["connection"] = "close"
        return encode_head(f"HTTP/1.1 {status} {_REASON_PHRASES.get(status, 'Error')}", headers)


def _too_slow_error() -> GatewayError:
    return GatewayError("The request arrived too slowly.", status=408)


class Listener(NamedTuple):
    """A listening socket."""

    socket: socket.socket
    host: str
    port: int

    @property
    def url(self) -> str:
        """The address that clients call."""
        return f"http://{Origin(self.host, self.port, tls=False).address}"


def listen(host: str, port: int, setting: str) -> Listener:
    """Returns a listening socket. An error names the setting that chooses the port."""
    resources.raise_descriptor_limit()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        sock = socket.create_server((host, port), family=family, backlog=limits.CONNECTIONS)
    except OSError as error:
        message = f"Cannot listen on {host}:{port}: {error.strerror}."
        if os.name == "nt":
            message += " Windows reserves some ports that nothing uses."
        raise GatewayError(message, f"Choose another port with {setting}.") from None
    return Listener(sock, host, sock.getsockname()[1])


class Server:
    """Serves the connections of one listening socket."""

    def __init__(self, handler: Callable[[Exchange], Awaitable[None]]) -> None:
        self._handler = handler
        self._tasks: dict[Connection, asyncio.Task[None]] = {}
        self._idle: dict[Connection, None] = {}  # the oldest first
        self._is_stopping = False

    async def start(self, listener: Listener) -> None:
        """Starts to accept connections."""
        self._server = await asyncio.get_running_loop().create_server(
            lambda: Connection(self._accept), sock=listener.socket, backlog=limits.CONNECTIONS
        )

    def stop_accepting(self) -> None:
        """Frees the port, and closes the idle connections."""
        self._is_stopping = True
        self._server.close()
        for connection in self._idle:
            connection.transport.close()

    async def stop(self, seconds: float) -> None:
        """Stops accepting, gives running requests some time, and cancels them."""
        self.stop_accepting()
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=seconds)
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _accept(self, connection: Connection) -> None:
        has_room = len(self._tasks) < limits.CONNECTIONS or self._close_oldest_idle()
        task = asyncio.ensure_future(self._serve(connection, has_room))
        self._tasks[connection] = task
        task.add_done_callback(lambda _: self._tasks.pop(connection))

    def _close_oldest_idle(self) -> bool:
        if not self._idle:
            return False
        oldest = next(iter(self._idle))
        del self._idle[oldest]
        oldest.transport.abort()
        return True

    async def _serve(self, connection: Connection, has_room: bool) -> None:
        # An OSError means that the client left, or stalled.
        with contextlib.closing(connection.transport), contextlib.suppress(OSError):
            has_unread_input = await self._serve_requests(connection, has_room)
            await connection.drain()
            if has_unread_input:  # closing now would send a reset, which can overtake the refusal
                connection.set_timeout(limits.GRACE_SECONDS)
                await connection.read_until(connection.parser.buffer.clear)

    async def _serve_requests(self, connection: Connection, has_room: bool) -> bool:
        """Serves until the connection must close. Returns whether the client may still send."""
        details = connection.transport.get_extra_info
        peer = Peer(details("peername"), details("sockname"))
        try:
            if not has_room:
                message = f"The gateway already has {limits.CONNECTIONS} busy connections."
                raise GatewayError(message, "Try again.", 503)
            while await self._serve_one(connection, peer):
                pass
        except GatewayError as error:
            body = encode(render_error(error, "messages"))
            Exchange(connection, _UNPARSED_HEAD, peer).respond(error.status, {}, body)
            return True
        return not connection.parser.done

    async def _serve_one(self, connection: Connection, peer: Peer) -> bool:
        """Serves one request. Returns whether the connection may carry another."""
        head = await self._wait_for_head(connection)
        if head is None:
            return False
        exchange = Exchange(connection, head, peer)
        connection.on_end = self._tasks[connection].cancel
        if connection.is_ended:
            # This takes effect at the first wait, so an answer that needs none still goes out.
            connection.on_end()
        try:
            await self._handler(exchange)
        finally:
            exchange.encode_failure = None  # a cycle, which would keep the request in memory
        await connection.drain()
        connection.on_end = None
        return exchange.keep_alive and not self._is_stopping

    async def _wait_for_head(self, connection: Connection) -> Head | None:
        self._idle[connection] = None
        try:
            connection.set_timeout(limits.KEEP_ALIVE_SECONDS)
            await connection.read_until(lambda: connection.parser.buffer)
            connection.set_timeout(limits.SENDER_SECONDS)
            try:
                return await connection.read_head()
            except TimeoutError:
                raise _too_slow_error() from None
        finally:
            self._idle.pop(connection, None)
