"""An HTTP client with a pool of connections. It follows no redirect, so a token goes only where it was sent."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping

from afclaude_dialects import errors, limits
from afclaude_dialects.errors import Fault

from .. import __version__
from . import trust
from .connection import Connection
from .dial import Origin, dial
from .framing import Head, head_bytes

_STALE_WITHIN_SECONDS = 5  # a socket that fails later than this had taken the request, which may be billed
_WRITE_BYTES = 32 * limits.KB  # TLS keeps a buffer as large as a connection's largest write


class Response:
    def __init__(self, client: Client, origin: Origin, connection: Connection, head: Head) -> None:
        self._client, self._origin, self._connection, self._head = client, origin, connection, head
        self.status, self.headers = head.status, head.headers
        self._hurried = False

    def __enter__(self) -> Response:
        return self

    def __exit__(self, *_: object) -> None:
        """Closing an unfinished exchange is what stops the model, and the bill."""
        if self._connection.parser.done and self._head.keep_alive and not self._connection.parser.buffer:
            self._client.keep(self._origin, self._connection)
        else:
            self._connection.transport.abort()

    def hurry(self) -> None:
        """The rest is worth only a short wait."""
        if not self._hurried:
            self._hurried = True
            self._connection.allow(limits.GRACE_SECONDS)

    async def read_pieces(self, take: Callable[[bytes], bool]) -> bool:
        """A stream's own finish signal tells a whole reply from a broken one, so a break just ends it."""
        try:
            return await self._connection.read_pieces(take)
        except TimeoutError as error:
            if not self._hurried:
                raise _broken(self._origin, error) from None
        except (OSError, Fault):
            pass
        return False

    async def read(self) -> bytes:
        try:
            return await self._connection.read_body()
        except (OSError, Fault) as error:
            raise _broken(self._origin, error) from None


def _broken(origin: Origin, error: Exception) -> Fault:
    if isinstance(error, TimeoutError):
        return Fault(f"{origin} sent nothing for {limits.SILENCE_SECONDS} seconds.", "Try again.", 504)
    if isinstance(error, Fault):
        return errors.unusable(error.message.rstrip("."))
    return Fault(f"{origin} closed the connection before it answered.", "Try again.", 502)


class Client:
    def __init__(self, strict_tls: bool) -> None:
        self._idle: dict[Origin, dict[Connection, float]] = {}
        # Loading the authorities takes some 30 ms, which can pass while az runs.
        self._context = asyncio.get_running_loop().run_in_executor(None, trust.context, strict_tls)

    async def send(self, origin: Origin, method: str, path: str, headers: Mapping[str, str], body: bytes = b"") -> Response:
        usual = {"host": origin, "user-agent": f"afclaude/{__version__}", "accept-encoding": "identity"}
        content = {"content-type": "application/json", "content-length": len(body)} if body else {}
        request = head_bytes(f"{method} {path} HTTP/1.1", {**usual, **headers, **content})
        try:
            if pooled := self._take(origin):
                sent = time.monotonic()
                try:
                    return await self._exchange(origin, pooled, request, body)
                except OSError:  # the peer had closed it just then
                    if pooled.parser.buffer or time.monotonic() - sent > _STALE_WITHIN_SECONDS:
                        raise
            return await self._exchange(origin, await self._dial(origin), request, body)
        except OSError as error:
            raise _broken(origin, error) from None

    async def warm(self, origin: Origin) -> None:
        self.keep(origin, await self._dial(origin))

    def keep(self, origin: Origin, connection: Connection) -> None:
        idle = self._idle.setdefault(origin, {})
        if connection.ended or len(idle) >= limits.IDLE_SOCKETS_PER_HOST:
            connection.transport.abort()
            return
        idle[connection] = time.time()  # the wall clock, which goes on while a laptop sleeps
        connection.allow(2 * limits.KEEP_ALIVE_SECONDS)

        def forget() -> None:
            idle.pop(connection, None)
            connection.transport.abort()

        connection.on_end = forget

    def close(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.popitem()[0].transport.abort()

    def _take(self, origin: Origin) -> Connection | None:
        idle = self._idle.get(origin)
        while idle:
            connection, since = idle.popitem()
            connection.on_end = None
            if time.time() - since < limits.KEEP_ALIVE_SECONDS:
                return connection
            connection.transport.abort()
        return None

    async def _dial(self, origin: Origin) -> Connection:
        return await dial(origin, asyncio.shield(self._context))

    async def _exchange(self, origin: Origin, connection: Connection, request: bytes, body: bytes) -> Response:
        try:
            connection.allow(limits.SILENCE_SECONDS, of_silence=True)
            connection.write(request + body[:_WRITE_BYTES])
            for at in range(_WRITE_BYTES, len(body), _WRITE_BYTES):
                connection.write(body[at : at + _WRITE_BYTES])
            while head := await connection.read_head():
                if head.status >= 200:
                    return Response(self, origin, connection, head)
            raise ConnectionResetError
        except BaseException as error:
            connection.transport.abort()
            if isinstance(error, Fault):
                raise _broken(origin, error) from None
            raise
