"""afclaude's own requests to a model. They pass through the dispatcher like a client's."""

from __future__ import annotations

from typing import NamedTuple

from afclaude_translation import blocks, sse
from afclaude_translation.apis import APIS
from afclaude_translation.errors import bad_request_error, bad_upstream_error
from afclaude_translation.jsonutil import (
    JSON,
    MalformedJSONError,
    Output,
    decode,
    get_object,
    get_string,
)
from afclaude_translation.model import ClientRequest
from afclaude_translation.responses import compaction

from ..config.settings import Target
from ..state.job import ResponseSink
from .dispatcher import Dispatcher


class Answer(NamedTuple):
    """A model's answer, in the form of a Messages response."""

    content: list[JSON]
    stop_reason: str
    explanation: str  # of a refusal
    answered_by: Target | None

    @property
    def text(self) -> str:
        return "".join(get_string(block, "text") for block in self.content)


async def ask(dispatcher: Dispatcher, body: Output, only: Target | None = None) -> Answer:
    """Sends a Messages request. It is streamed, since a NAT device may drop a silent call."""
    request = dispatcher.new_request("messages", {**body, "stream": True})
    sink = ResponseSink()
    try:
        events = await _collect_events(dispatcher, request, sink, only)
        return _assemble(events, sink.answered_by)
    except MalformedJSONError as problem:
        raise bad_upstream_error(problem) from None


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


def _assemble(events: list[JSON], answered_by: Target | None) -> Answer:
    """Returns the answer that a Messages stream spells."""
    content = []
    block: JSON = {}
    deltas: list[JSON] = []
    ending: JSON = {}
    for event in events:
        kind = event.get("type")
        if kind == "content_block_start":
            block = get_object(event, "content_block")
            deltas = []
        elif kind == "content_block_delta":
            deltas.append(get_object(event, "delta"))
        elif kind == "content_block_stop":
            content.append(_apply_deltas(block, deltas))
        elif kind == "message_delta":
            ending |= get_object(event, "delta")
    explanation = get_string(get_object(ending, "stop_details"), "explanation")
    return Answer(content, get_string(ending, "stop_reason"), explanation, answered_by)


def _apply_deltas(block: JSON, deltas: list[JSON]) -> JSON:
    def joined(field: str) -> str:
        return "".join(get_string(delta, field) for delta in deltas)

    if block.get("type") == "tool_use":
        call_id = get_string(block, "id")
        return dict(blocks.tool_use(call_id, get_string(block, "name"), joined("partial_json")))
    completed = dict(block)
    for field in ("text", "thinking", "signature"):
        if text := joined(field):
            completed[field] = text
    return completed
