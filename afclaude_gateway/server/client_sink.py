"""Sends a response to an HTTP client."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping

from afclaude_translation import limits, sse
from afclaude_translation.apis import APIS
from afclaude_translation.errors import GatewayError, render_error
from afclaude_translation.model import ClientRequest
from afclaude_translation.responses.envelope import render_failure

from ..net.server import Exchange
from ..state.job import ResponseSink

_TIMER_SLACK_SECONDS = 0.1


class ClientSink(ResponseSink):
    """Holds the status line until there is output or the first ping is due.

    An early failure can then still become an HTTP error, which clients handle best.
    """

    def __init__(self, exchange: Exchange, request: ClientRequest) -> None:
        super().__init__()
        self._exchange = exchange
        self._is_streamed = request.stream
        self._dialect = APIS[request.dialect].error_dialect
        self._headers: Mapping[str, str] = {}
        self._ping_timer: asyncio.TimerHandle | None = None
        self._last_write = 0.0
        self._request = request
        self._first_output = b""
        self._last_output = b""
        exchange.encode_failure = self._encode_failure

    def begin_attempt(self, headers: Mapping[str, str]) -> None:
        self.abandon_attempt()
        self._headers = headers
        self._last_write = time.monotonic()
        if self._is_streamed:
            self._ping_when_silent()

    def abandon_attempt(self) -> None:
        if self._ping_timer:
            self._ping_timer.cancel()

    def write(self, data: bytes) -> bool:
        if not self._is_streamed:
            self.pieces.append(data)
            return False
        self._first_output = self._first_output or data
        self._last_output = data
        self.has_output = True
        self._last_write = time.monotonic()
        return self._exchange.stream(self._headers, data)

    async def drain(self) -> None:
        await self._exchange.drain()

    def finish(self, last_bytes: bytes) -> None:
        """Ends the response."""
        if self._is_streamed:
            self._exchange.stream(self._headers, last_bytes, is_last=True)
        else:
            self._exchange.respond(200, self._headers, b"".join([*self.pieces, last_bytes]))

    def _encode_failure(self, error: GatewayError) -> bytes:
        if self._dialect == "responses":
            return render_failure(error, self._request, self._first_output, self._last_output)
        return sse.encode_event(render_error(error, self._dialect))

    def _ping_when_silent(self) -> None:
        if time.monotonic() - self._last_write > limits.PING_SECONDS - _TIMER_SLACK_SECONDS:
            self.has_output = True
            self._last_write = time.monotonic()
            self._exchange.stream(self._headers, sse.ping(self._dialect))
        delay = self._last_write + limits.PING_SECONDS - time.monotonic()
        self._ping_timer = asyncio.get_running_loop().call_later(delay, self._ping_when_silent)
