"""Small pieces of the Responses API that several modules here need."""

from __future__ import annotations

from ..errors import GatewayError, explain_filter, parse_error_body
from ..jsonutil import JSON, get_object, get_objects, get_parts, get_string, without

# Codex repeats a failed or incomplete response five times, unless its error has this code.
FILTERED_FOR_CODEX = "invalid_prompt"


def user_message(text: str) -> JSON:
    """Returns a user message as an input item."""
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def input_of(body: JSON) -> list[JSON]:
    """Returns a request's input as a list of items, even if it is a plain string."""
    if isinstance(body.get("input"), str):
        return [user_message(body["input"])]
    return get_objects(body, "input")


def is_lone_output(item: JSON) -> bool:
    """Returns whether an item is a tool's output that answers no call, such as an automation's."""
    is_output = item.get("type") in ("function_call_output", "custom_tool_call_output")
    return is_output and not item.get("call_id")


def as_message(output: JSON) -> JSON:
    """Returns such an output as a message that names its tool."""
    name = ".".join(filter(None, [get_string(output, "namespace"), get_string(output, "name")]))
    message = user_message(f"Output of the tool {name or 'that ran by itself'}:")
    for part in get_parts(output, "output"):
        message["content"].append({**part, "type": "input_text"} if "text" in part else part)
    return message


def error_in(event: JSON) -> GatewayError | None:
    """Returns the error that an event states.

    Azure may send `response.failed` with no reason, and only then an `error` event.
    """
    if event.get("error"):
        return parse_error_body(event)
    if event.get("type") == "error":
        return parse_error_body(without(event, "type"))
    if event.get("type") != "response.failed":
        return None
    response = get_object(event, "response")
    if is_filtered(response):
        return GatewayError(explain_filter(response.get("content_filters")), code="content_filter")
    return parse_error_body({"error": response["error"]}) if response.get("error") else None


def is_filtered(response: JSON) -> bool:
    """Returns whether a content filter ended a response."""
    if get_object(response, "incomplete_details").get("reason") == "content_filter":
        return True
    is_blocked = any(each.get("blocked") for each in get_objects(response, "content_filters"))
    return is_blocked and response.get("status") != "completed"


def filtered_error_for_codex(explanation: str) -> GatewayError:
    """Returns the error that ends a filtered response for Codex."""
    return GatewayError(explanation or explain_filter(None), code=FILTERED_FOR_CODEX)
