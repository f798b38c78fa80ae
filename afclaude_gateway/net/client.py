"""An HTTP client. It follows no redirect, so a token goes only where it was sent."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError, bad_upstream_error

from .. import __version__
from . import tls
from .connect import connect
from .connection import Connection
from .http11 import Head, encode_head
from .origin import Origin
from .pool import ConnectionPool

# A pooled connection that fails later than this had taken the request, which may be billed.
_STALE_WITHIN_SECONDS = 5
_WRITE_BYTES = 32 * limits.KB  # TLS keeps a buffer as large as a connection's largest write


class Response:
    """A response whose body has not been read yet. Use it in a `with` statement."""

    def __init__(
        self, pool: ConnectionPool, origin: Origin, connection: Connection, head: Head
    ) -> None:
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
        if parser.done and self._keep_alive and not parser.buffer:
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
        # Loading the authorities takes some 30 ms, which can pass while az runs.
        loop = asyncio.get_running_loop()
        self._tls_context = loop.run_in_executor(None, tls.create_context, strict_tls)

    async def send(
        self, origin: Origin, method: str, path: str, headers: Mapping[str, str], body: bytes = b""
    ) -> Response:
        """Sends a request, and returns once the response's head has come."""
        head = encode_head(f"{method} {path} HTTP/1.1", _all_headers(origin, headers, body))
        try:
            response = await self._send_on_pooled(origin, head, body)
            return response or await self._exchange(origin, await self._connect(origin), head, body)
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

    async def _send_on_pooled(self, origin: Origin, head: bytes, body: bytes) -> Response | None:
        """Returns None if there is no pooled connection, or the peer had just closed it."""
        connection = self._pool.take(origin)
        if connection is None:
            return None
        sent_at = time.monotonic()
        try:
            return await self._exchange(origin, connection, head, body)
        except OSError:
            if connection.parser.buffer or time.monotonic() - sent_at > _STALE_WITHIN_SECONDS:
                raise
        return None

    async def _exchange(
        self, origin: Origin, connection: Connection, request_head: bytes, body: bytes
    ) -> Response:
        try:
            connection.set_idle_timeout(limits.SILENCE_SECONDS)
            connection.write(request_head + body[:_WRITE_BYTES])
            for start in range(_WRITE_BYTES, len(body), _WRITE_BYTES):
                connection.write(body[start : start + _WRITE_BYTES])
            while head := await connection.read_head():
                if head.status >= 200:
                    return Response(self._pool, origin, connection, head)
            raise ConnectionResetError
        except BaseException as error:
            connection.transport.abort()
            if isinstance(error, GatewayError):
                raise _exchange_error(origin, error) from None
            raise


def _all_headers(origin: Origin, headers: Mapping[str, str], body: bytes) -> dict[str, object]:
    combined: dict[str, object] = {
        "host": origin,
        "user-agent": f"afclaude/{__version__}",
        "accept-encoding": "identity",
        **headers,
    }
    if body:
        combined |= {"content-type": "application/json", "content-length": len(body)}
    return combined


def _exchange_error(origin: Origin, error: Exception) -> GatewayError:
    if isinstance(error, TimeoutError):
        message = f"{origin} sent nothing for {limits.SILENCE_SECONDS} seconds."
        return GatewayError(message, "Try again.", 504)
    if isinstance(error, GatewayError):
        return bad_upstream_error(error.message.rstrip("."))
    return GatewayError(f"{origin} closed the connection before it answered.", "Try again.", 502)
