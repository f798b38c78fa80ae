"""The routes that ask a model for something."""

from __future__ import annotations

from typing import TYPE_CHECKING

from afclaude_translation import planner, sse
from afclaude_translation.errors import GatewayError, bad_request_error
from afclaude_translation.jsonutil import MalformedJSONError, decode, encode
from afclaude_translation.model import ClientRequest
from afclaude_translation.responses import compaction

from ..net.server import Exchange
from ..proxy import internal_requests
from ..proxy.dispatcher import Dispatcher
from .client_sink import ClientSink

if TYPE_CHECKING:
    from afclaude_translation.shapes import Route


async def serve_api(
    dispatcher: Dispatcher, exchange: Exchange, dialect: Route, model: str = ""
) -> None:
    """Serves a request to one of the APIs in `apis.APIS`. A model in the path beats the body's."""
    request = await _read_request(dispatcher, exchange, dialect)
    if model:
        request = dispatcher.new_request(
            dialect, {**request.body, "model": model}, headers=request.headers
        )
    sink = ClientSink(exchange, request)
    try:
        if dialect == "responses" and compaction.is_requested(request.body):
            last_bytes = await _answer_compaction_trigger(dispatcher, request, sink)
        else:
            last_bytes = await dispatcher.serve(request, sink, None, exchange.peer.arguments)
        sink.finish(last_bytes)
    finally:
        sink.abandon_attempt()


async def serve_compaction(dispatcher: Dispatcher, exchange: Exchange) -> None:
    """Serves `/responses/compact`."""
    request = await _read_request(dispatcher, exchange, "responses")
    response = await internal_requests.summarize(dispatcher, request)
    exchange.respond(200, {}, encode(compaction.compact_reply(response)))


async def _answer_compaction_trigger(
    dispatcher: Dispatcher, request: ClientRequest, sink: ClientSink
) -> bytes:
    sink.begin_attempt({})  # pings keep the client waiting
    events = compaction.trigger_events(await internal_requests.summarize(dispatcher, request))
    if not request.stream:
        return encode(events[-1]["response"])
    return b"".join(map(sse.encode_event, events)) + sse.DONE


async def _read_request(
    dispatcher: Dispatcher, exchange: Exchange, dialect: Route
) -> ClientRequest:
    headers = exchange.head.headers
    media_type = headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":  # a web page's form cannot send this
        raise GatewayError("The body must be JSON.", "Send `Content-Type: application/json`.", 415)
    raw = await exchange.read_body()
    try:
        body = decode(raw)
        planner.validate(dialect, body)
    except MalformedJSONError as problem:
        raise bad_request_error(problem) from None
    return dispatcher.new_request(dialect, body, raw, headers)
