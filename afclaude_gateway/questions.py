"""afclaude's own questions to a model. They take the same way through the relay as a client's."""

from __future__ import annotations

from afclaude_bridge import bad_request
from afclaude_dialects import compaction, errors, messages_front, sse
from afclaude_dialects.data import JSON, Malformed, decode, section, string
from afclaude_dialects.hub import Request

from .probe import GREETING
from .relay import Outlet, Relay
from .settings import Target


async def ask(relay: Relay, body: JSON, only: Target | None = None) -> JSON:
    """Streamed, because a NAT device may drop a call that stays silent for minutes."""
    outlet = Outlet()
    last = await relay.serve(relay.request("messages", {**body, "stream": True}), outlet, only)
    try:
        frames = sse.Splitter().feed(b"".join([*outlet.pieces, last]))
        return messages_front.fold([decode(data) for data in map(sse.data_of, frames) if data])
    except (Malformed, KeyError) as error:
        raise errors.unusable(str(error)) from None


async def summarize(relay: Relay, request: Request) -> JSON:
    """Asks the model for a summary of a Responses request's history, and returns its response."""
    outlet = Outlet()
    try:
        body = compaction.summary_request(request.body)
    except Malformed as error:
        raise bad_request(error) from None
    last = await relay.serve(relay.request("responses", body, headers=request.headers), outlet)
    try:
        frames = sse.Splitter().feed(b"".join([*outlet.pieces, last]))
        events = [data for data in map(sse.data_of, frames) if data.startswith(b"{")]
        return section(decode(events[-1]), "response")
    except Malformed as error:
        raise errors.unusable(error) from None


async def greet(relay: Relay, model: str, only: Target | None = None) -> None:
    """The cheapest request that proves a deployment usable."""
    embeds = (only or relay.settings.models[model][0]).api == "embeddings"
    body: JSON = {"input": "OK"} if embeds else {**GREETING, "max_tokens": 16}
    await relay.serve(relay.request("embeddings" if embeds else "messages", {"model": model, **body}), Outlet(), only)


def text_of(message: JSON) -> str:
    return "".join(string(block, "text") for block in message["content"] if block.get("type") == "text")
