"""afclaude's own requests to a model. They pass through the dispatcher like a client's."""

from __future__ import annotations

from afclaude_translation import sse
from afclaude_translation.apis import APIS
from afclaude_translation.errors import bad_request_error, bad_upstream_error
from afclaude_translation.jsonutil import (
    JSON,
    MalformedJSONError,
    Output,
    decode,
    get_object,
)
from afclaude_translation.messages.reply import Reply
from afclaude_translation.model import ClientRequest
from afclaude_translation.responses import compaction

from ..config.settings import Target
from ..state.job import ResponseSink
from .dispatcher import Dispatcher


class Answer(Reply):
    """A model's reply, with the target that gave it."""

    answered_by: Target | None = None


async def ask(dispatcher: Dispatcher, body: Output, only: Target | None = None) -> Answer:
    """Sends a Messages request. It is streamed, since a NAT device may drop a silent call."""
    request = dispatcher.new_request("messages", {**body, "stream": True})
    sink = ResponseSink()
    answer = Answer()
    try:
        for event in await _collect_events(dispatcher, request, sink, only):
            answer.read_event(event)
    except MalformedJSONError as problem:
        raise bad_upstream_error(problem) from None
    answer.answered_by = sink.answered_by
    return answer


async def summarize(dispatcher: Dispatcher, request: ClientRequest) -> JSON:
    """Asks the model for a summary of a Responses request's history, and returns its response."""
    try:
        body = compaction.summary_request(request.body)
    except MalformedJSONError as problem:
        raise bad_request_error(problem) from None
    summary_request = dispatcher.new_request("responses", body, headers=request.headers)
    try:
        events = await _collect_events(dispatcher, summary_request, ResponseSink(), None)
        return get_object(events[-1], "response")
    except MalformedJSONError as problem:
        raise bad_upstream_error(problem) from None


async def check_deployment(dispatcher: Dispatcher, model: str, only: Target | None = None) -> None:
    """Sends the cheapest request that shows a model to be usable, or raises GatewayError."""
    target = only or dispatcher.settings.models[model][0]
    body = {"model": model, **APIS[target.dialect].minimal_requests[0]}
    await dispatcher.serve(dispatcher.new_request(target.dialect, body), ResponseSink(), only)


async def _collect_events(
    dispatcher: Dispatcher, request: ClientRequest, sink: ResponseSink, only: Target | None
) -> list[JSON]:
    last_bytes = await dispatcher.serve(request, sink, only)
    frames = sse.FrameSplitter().feed(b"".join([*sink.pieces, last_bytes]))
    return [decode(data) for data in map(sse.data_of, frames) if data.startswith(b"{")]
