"""Small pieces of the Responses API that several modules here need."""

from __future__ import annotations

from ..error_parsing import explain_filter, parse_error_body
from ..errors import GatewayError
from ..jsonutil import JSON, get_object, get_objects, without


def user_message(text: str) -> JSON:
    """Returns a user message as an input item."""
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def input_of(body: JSON) -> list[JSON]:
    """Returns a request's input as a list of items, even if it is a plain string."""
    if isinstance(body.get("input"), str):
        return [user_message(body["input"])]
    return get_objects(body, "input")


def error_in(event: JSON) -> GatewayError | None:
    """Returns the error that an event states.

    Azure may send `response.failed` with no reason, and only then an `error` event.
    """
    if event.get("error"):
        return parse_error_body(event)
    if event.get("type") == "error":
        return parse_error_body(without(event, "type"))
    if event.get("type") == "response.failed" and get_object(event, "response").get("error"):
        return parse_error_body({"error": event["response"]["error"]})
    return None


def filtered_error_for_codex(explanation: str) -> GatewayError:
    """Returns the error that ends a filtered response for Codex.

    Codex repeats an incomplete response five times, and stops only at an error with this code.
    """
    return GatewayError(explanation or explain_filter(None), code="invalid_prompt")
