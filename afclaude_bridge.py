"""Translates between Anthropic Messages, OpenAI Chat Completions and OpenAI Responses.

    call = translate(body, source="messages", target="chat", deployment="my-gpt")
    for chunk in post(base_url + call.path, call.headers, call.body):  # your own HTTP client
        send(call.feed(chunk))
    send(call.finish())

This module is pure: it uses no socket, file, clock, randomness or environment. docs/library.md
describes it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from afclaude_translation import planner
from afclaude_translation.apis import APIS
from afclaude_translation.errors import (
    GatewayError,
    bad_request_error,
    parse_error_response,
    render_error,
)
from afclaude_translation.jsonutil import JSON, MalformedJSONError, digest, encode
from afclaude_translation.model import DIALECTS, ClientRequest
from afclaude_translation.planner import Destination, Plan
from afclaude_translation.signatures import ReasoningCache
from afclaude_translation.turns import TurnStore
from afclaude_translation.usage import Usage

if TYPE_CHECKING:
    from afclaude_translation.shapes import Dialect

__all__ = ["GatewayError", "Translation", "Usage", "translate"]


def translate(
    body: JSON,
    source: Dialect,
    target: Dialect,
    deployment: str,
    *,
    headers: Mapping[str, str] | None = None,
    request_id: str = "",
    created: int = 0,
) -> Translation:
    """Translates a client's request, and returns the object that translates the response.

    `source` and `target` are "messages", "chat" or "responses". `headers` are the client's own.
    `request_id` and `created` (seconds since 1970) appear in a translated response; by default the
    id is a hash of the request. Raises GatewayError if the request is malformed, or holds something
    that the target has no form for.
    """
    for dialect in (source, target):
        if dialect not in DIALECTS:
            raise ValueError(f"a dialect must be one of {DIALECTS}, not {dialect!r}")
    try:
        planner.validate(source, body)
    except MalformedJSONError as error:
        raise bad_request_error(error) from None
    request = ClientRequest(
        dialect=source,
        body=body,
        raw=encode(body),
        headers={name.lower(): value for name, value in (headers or {}).items()},
        id=request_id or digest(body, 24),
        created=created,
        reasoning_cache=ReasoningCache(),
        turn_store=TurnStore(),
    )
    destination = Destination(target, deployment, issuer=digest(deployment, 16))
    return Translation(source, planner.make_plan(request, destination))


class Translation:
    """One request for a deployment, and the state of its response. Made by `translate`."""

    def __init__(self, source: Dialect, planned: Plan) -> None:
        self._source = source
        self._pipeline = planned.pipeline
        self._is_streamed = planned.upstream.body.get("stream") is True
        api = APIS[planned.upstream.route]
        self.path = f"/{api.vendor}/v1/{api.path}"  # under a Foundry resource's URL
        self.headers = {"content-type": "application/json", **planned.headers}
        self.body = planned.data
        self.notes = planned.notes  # what could not be passed on as the client gave it

    @property
    def usage(self) -> Usage:
        """The token counts, once the response has finished."""
        return self._pipeline.usage

    def feed(self, chunk: bytes) -> bytes:
        """Takes the next bytes of a streamed response, and returns the bytes for the client."""
        return b"" if self._pipeline.error else self._pipeline.feed(chunk)

    def finish(self) -> bytes:
        """Returns the last bytes of a stream. Raises GatewayError if it failed or was cut short."""
        return self._pipeline.close()

    def translate_response(self, data: bytes, status: int = 200) -> bytes:
        """Translates a response that was read whole. Raises GatewayError if it is an error."""
        if status != 200:
            raise parse_error_response(status, data)
        if self._is_streamed:
            return self.feed(data) + self.finish()
        return self._pipeline.whole(data)

    def render_error(self, error: GatewayError) -> bytes:
        """Returns the body of an error response in the client's dialect."""
        return encode(render_error(error, self._source))
