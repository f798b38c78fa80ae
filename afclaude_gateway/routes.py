"""The gateway's HTTP face: guards, paths, pings, and the one place where a fault becomes a reply."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Mapping
from urllib.parse import unquote

import afclaude_bridge as bridge
from afclaude_dialects import compaction, errors, limits, sse
from afclaude_dialects.data import JSON, Malformed, decode, encode
from afclaude_dialects.errors import Fault
from afclaude_dialects.hub import Request

from . import __version__, questions
from .guards import Guard
from .journal import internal_fault
from .net.server import Exchange
from .relay import Outlet, Relay

_DIALECTS = {
    "/v1/messages": "messages",
    "/v1/messages/count_tokens": "count_tokens",
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
    "/v1/responses/compact": "responses",
    "/v1/embeddings": "embeddings",
}


class _ToClient(Outlet):
    """Holds the status line until there is output or the first ping is due."""

    def __init__(self, exchange: Exchange, request: Request) -> None:
        super().__init__()
        self._exchange, self._request = exchange, request
        self._headers: Mapping[str, str] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._last_write = 0.0

    def accept(self, headers: Mapping[str, str] | None) -> None:
        if self._timer:
            self._timer.cancel()
        if headers is not None:
            self._headers, self._last_write = headers, time.monotonic()
            if self._request.stream:
                self._keep_alive()

    def _keep_alive(self) -> None:
        if time.monotonic() - self._last_write > limits.PING_SECONDS - 0.1:
            self.write(sse.ping(self._request.dialect))
        self._timer = asyncio.get_running_loop().call_later(
            self._last_write + limits.PING_SECONDS - time.monotonic(), self._keep_alive
        )

    def write(self, data: bytes) -> bool:
        if not self._request.stream:
            self.pieces.append(data)
            return False
        self.started, self._last_write = True, time.monotonic()
        return self._exchange.stream(self._headers, data)

    async def drain(self) -> None:
        await self._exchange.drain()

    def finish(self, data: bytes) -> None:
        if self._request.stream:
            self._exchange.stream(self._headers, data, last=True)
        else:
            self._exchange.reply(200, self._headers, b"".join([*self.pieces, data]))


class Routes:
    def __init__(self, relay: Relay, guard: Guard) -> None:
        self._relay, self._guard = relay, guard
        self.requests = 0

    async def __call__(self, exchange: Exchange) -> None:
        head = exchange.head
        path = head.target.partition("?")[0].rstrip("/")
        dialect = _DIALECTS.get(path, "messages" if "anthropic-version" in head.headers else "chat").replace(
            "count_tokens", "messages"
        )
        try:
            await self._route(exchange, path)
            return
        except Fault as error:
            fault = error
            if path in _DIALECTS:
                logging.warning("Status %s: %s", fault.status, fault)
        except OSError:
            raise  # the client's socket; the server closes it
        except Exception:
            fault = internal_fault()
        fault.__traceback__ = fault.__context__ = None  # its frames refer back to it, and hold the request and its socket
        if exchange.started:
            exchange.stream({}, errors.render_in_stream(fault, dialect), last=True)
        else:
            exchange.reply(errors.status_of(fault), fault.headers, encode(errors.render(fault, dialect)))

    async def _route(self, exchange: Exchange, path: str) -> None:
        method, headers = exchange.head.method, exchange.head.headers
        self._guard.check_caller(headers)
        if not path and method in ("GET", "HEAD"):
            return exchange.reply(200, {}, encode({"name": "afclaude", "version": __version__}))
        self._guard.check_token(headers)
        if method == "GET" and (path == "/v1/models" or path.startswith("/v1/models/")):
            return exchange.reply(200, {}, encode(self._models(unquote(path[len("/v1/models/") :]))))
        if path not in _DIALECTS:
            raise Fault("There is no such route.", f"The routes are {', '.join(_DIALECTS)} and /v1/models.", 404)
        if method != "POST":
            fault = Fault(f"{path} takes POST.", status=405)
            fault.headers["allow"] = "POST"
            raise fault
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Fault("The body must be JSON.", "Send `Content-Type: application/json`.", 415)
        self.requests += 1
        await self._answer(exchange, path, await exchange.read_body())

    async def _answer(self, exchange: Exchange, path: str, raw: bytes) -> None:
        dialect = _DIALECTS[path]
        try:
            body = decode(raw)
            bridge.check(dialect, body)
        except Malformed as error:
            raise bridge.bad_request(error) from None
        request = self._relay.request(dialect, body, raw, exchange.head.headers)
        if path.endswith("/compact"):
            return exchange.reply(200, {}, encode(compaction.compact_reply(await questions.summarize(self._relay, request))))
        outlet = _ToClient(exchange, request)
        try:
            if dialect == "responses" and compaction.is_requested(body):
                outlet.accept({})  # pings keep the client waiting
                events = compaction.trigger_events(await questions.summarize(self._relay, request))
                outlet.finish(b"".join(map(sse.frame_of, events)) if request.stream else encode(events[-1]["response"]))
            else:
                outlet.finish(await self._relay.serve(request, outlet))
        finally:
            outlet.accept(None)

    def _models(self, wanted: str) -> JSON:
        """One body that the SDKs of both vendors read."""
        settings = self._relay.settings
        facts = {"object": "model", "type": "model", "created": 0, "created_at": "1970-01-01T00:00:00Z", "owned_by": "azure"}
        listed = {
            name: {
                "id": name,
                "display_name": name,
                **facts,
                "max_input_tokens": self._relay.window_of(name),
                "max_tokens": self._relay.limits_of(targets[0]).max_output,
            }
            for name, targets in settings.models.items()
        }
        if not wanted:
            return {
                "object": "list",
                "data": list(listed.values()),
                "has_more": False,
                "first_id": next(iter(listed)),
                "last_id": list(listed)[-1],
            }
        if (name := settings.model_named(wanted)) is None:
            raise Fault(f"There is no model {errors.quoted(wanted)}.", "/v1/models lists them.", 404, code="model_not_found")
        return listed[name]
