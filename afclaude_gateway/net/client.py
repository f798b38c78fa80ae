"""An HTTP client with a pool of idle connections.

It follows no redirect, so a token goes only where it was sent.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError, bad_upstream_error

from .. import __version__
from . import tls
from .connect import connect
from .connection import Connection
from .failures import describe
from .http11 import Head, encode_head
from .origin import Origin

# A pooled connection that fails later than this had taken the request, which may be billed.
_STALE_WITHIN_SECONDS = 5
NO_RESPONSE = "no_response"  # the code of a request that was taken and not answered in time
_WRITE_BYTES = 32 * limits.KB  # TLS keeps a buffer as large as a connection's largest write
_UNWATCHED_BYTES = 256 * limits.KB  # of a request, sent without looking for an early response
_REFUSAL_SECONDS = 3
_REFUSAL = re.compile(rb"HTTP/1\.[01] [3-5]")


class _Request(NamedTuple):
    origin: Origin
    head: bytes
    body: bytes
    head_seconds: float
    on_sent: Callable[[], None]
    waits_for_refusal: bool = False  # before it sends the body


class Response:
    """A response whose body has not been read yet. Use it in a `with` statement."""

    def __init__(
        self, pool: ConnectionPool | None, origin: Origin, connection: Connection, head: Head
    ) -> None:
        """With no pool, the connection is closed afterwards."""
        self.status = head.status
        self.headers = head.headers
        self._pool = pool
        self._origin = origin
        self._connection = connection
        self._keep_alive = head.keep_alive
        self._expects_end = False

    def __enter__(self) -> Response:
        return self

    def __exit__(self, *_: object) -> None:
        parser = self._connection.parser
        if self._pool and parser.done and self._keep_alive and not parser.buffer:
            self._pool.add(self._origin, self._connection)
        else:
            self._connection.transport.abort()  # this is what stops the model, and the bill

    def expect_end(self) -> None:
        """Says that the rest of the body is worth only a short wait."""
        if not self._expects_end:
            self._expects_end = True
            self._connection.set_timeout(limits.GRACE_SECONDS)

    async def read_pieces(self, consume: Callable[[bytes], bool]) -> bool:
        """Reads a stream, as `Connection.read_pieces` does.

        A broken connection simply ends it: only the stream's own finish signal shows it complete.
        """
        try:
            return await self._connection.read_pieces(consume)
        except TimeoutError as error:
            if not self._expects_end:
                raise _exchange_error(self._origin, error) from None
        except (OSError, GatewayError):
            pass
        return False

    async def read(self) -> bytes:
        """Returns the whole body."""
        try:
            return await self._connection.read_body()
        except (OSError, GatewayError) as error:
            raise _exchange_error(self._origin, error) from None


class Client:
    """Sends requests over pooled connections. It must be made inside the event loop."""

    def __init__(self, strict_tls: bool) -> None:
        self._pool = ConnectionPool()
        self._tls_context = asyncio.wrap_future(tls.start_loading(strict_tls))

    async def send(
        self,
        origin: Origin,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes = b"",
        *,
        head_seconds: float | None = None,
        on_sent: Callable[[], None] = lambda: None,
    ) -> Response:
        """Sends a request, and returns once the response's head has come.

        `head_seconds` replaces the usual limit on silence, until the head has come.
        """
        head = encode_head(f"{method} {path} HTTP/1.1", _all_headers(origin, headers, body))
        request = _Request(origin, head, body, head_seconds or limits.SILENCE_SECONDS, on_sent)
        try:
            response = await self._send_on_pooled(request)
            return response or await self._send_on_new(request)
        except TimeoutError:
            raise _silence_error(origin, request.head_seconds) from None
        except OSError as error:
            raise _exchange_error(origin, error) from None

    async def preconnect(self, origin: Origin) -> None:
        """Opens a connection for a later request."""
        self._pool.add(origin, await self._connect(origin))

    def close(self) -> None:
        """Closes the idle connections."""
        self._pool.close()

    async def _connect(self, origin: Origin) -> Connection:
        return await connect(origin, asyncio.shield(self._tls_context))

    async def _send_on_pooled(self, request: _Request) -> Response | None:
        """Returns None if there is no pooled connection, or the peer had just closed it."""
        connection = self._pool.take(request.origin)
        if connection is None:
            return None
        sent_at = time.monotonic()
        try:
            return await self._exchange(connection, request)
        except TimeoutError:
            raise
        except OSError:
            if connection.parser.buffer or time.monotonic() - sent_at > _STALE_WITHIN_SECONDS:
                raise
        return None

    async def _send_on_new(self, request: _Request) -> Response:
        """A host that refuses an upload by its head resets the connection, which can lose that."""
        connection = await self._connect(request.origin)
        sent_at = time.monotonic()
        try:
            return await self._exchange(connection, request)
        except ConnectionError:
            is_unread = connection.was_reset and time.monotonic() - sent_at < _STALE_WITHIN_SECONDS
            if not is_unread or len(request.body) <= _UNWATCHED_BYTES:
                raise
        connection = await self._connect(request.origin)
        return await self._exchange(connection, request._replace(waits_for_refusal=True))

    async def _exchange(self, connection: Connection, request: _Request) -> Response:
        try:
            connection.set_idle_timeout(request.head_seconds)
            is_sent = await _upload(connection, request)
            request.on_sent()
            while head := await connection.read_head():
                if head.status >= 200:
                    connection.set_idle_timeout(limits.SILENCE_SECONDS)
                    pool = self._pool if is_sent else None
                    return Response(pool, request.origin, connection, head)
            raise ConnectionResetError
        except BaseException as error:
            connection.transport.abort()
            self._pool.close()  # the network may have changed, and then they are all dead
            if isinstance(error, GatewayError):
                raise _exchange_error(request.origin, error) from None
            raise


async def _upload(connection: Connection, request: _Request) -> bool:
    """Sends a request. Returns False if a response came before all of it was sent."""
    body = request.body
    first_length = 0 if request.waits_for_refusal else _WRITE_BYTES
    connection.write(request.head + body[:first_length])
    if request.waits_for_refusal:
        with contextlib.suppress(asyncio.TimeoutError):
            has_input = connection.read_until(lambda: connection.parser.buffer)
            await asyncio.wait_for(has_input, _REFUSAL_SECONDS)
    for start in range(first_length, len(body), _WRITE_BYTES):
        if len(body) > _UNWATCHED_BYTES:
            # A host may refuse by the headers and close. Writing on would lose its response.
            if not connection.parser.buffer:
                await connection.drain()
            await _let_input_arrive()
            if connection.is_ended or _REFUSAL.match(connection.parser.buffer):
                return False
        connection.write(body[start : start + _WRITE_BYTES])
    return True


async def _let_input_arrive() -> None:
    """It takes two passes of the loop, since each resumes its tasks before it reads its sockets."""
    await asyncio.sleep(0)
    await asyncio.sleep(0)


def _all_headers(origin: Origin, headers: Mapping[str, str], body: bytes) -> dict[str, object]:
    combined: dict[str, object] = {
        "host": origin,
        "user-agent": f"afclaude/{__version__}",
        "accept-encoding": "identity",
        **headers,
    }
    if body:
        combined["content-length"] = len(body)
    return combined


def _silence_error(origin: Origin, seconds: float) -> GatewayError:
    message = f"{origin} sent nothing for {seconds:g} seconds."
    return GatewayError(message, "Try again.", 504, code=NO_RESPONSE)


def _exchange_error(origin: Origin, error: Exception) -> GatewayError:
    if isinstance(error, TimeoutError):
        return _silence_error(origin, limits.SILENCE_SECONDS)
    if isinstance(error, GatewayError):
        return error if error.status == 413 else bad_upstream_error(error.message.rstrip("."))
    message = f"{origin} closed the connection before it answered."
    if str(error):
        message += f" The system says: {describe(error)}."
    return GatewayError(message, "Try again.", 502)


class ConnectionPool:
    """Holds idle connections, and forgets those that the peer closes."""

    def __init__(self) -> None:
        # Since when each has been idle, by the wall clock, which goes on while a laptop sleeps.
        self._idle: dict[Origin, dict[Connection, float]] = {}

    def add(self, origin: Origin, connection: Connection) -> None:
        """Takes a connection that has no exchange in progress."""
        idle = self._idle.setdefault(origin, {})
        if connection.is_ended or len(idle) >= limits.IDLE_SOCKETS_PER_HOST:
            connection.transport.abort()
            return

        def forget() -> None:
            idle.pop(connection, None)
            connection.transport.abort()

        idle[connection] = time.time()
        connection.set_timeout(2 * limits.KEEP_ALIVE_SECONDS)
        connection.on_end = forget

    def take(self, origin: Origin) -> Connection | None:
        """Returns the most recently used connection, if it is fresh enough."""
        idle = self._idle.get(origin)
        while idle:
            connection, idle_since = idle.popitem()
            connection.on_end = None
            if time.time() - idle_since < limits.KEEP_ALIVE_SECONDS:
                return connection
            connection.transport.abort()
        return None

    def close(self) -> None:
        """Closes every idle connection."""
        for idle in self._idle.values():
            while idle:
                connection, _ = idle.popitem()
                connection.transport.abort()
