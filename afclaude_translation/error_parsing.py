"""Reads an error from a deployment. Azure has half a dozen envelopes for one."""

from __future__ import annotations

import json
import re

from .errors import GatewayError, mentions_filter, redact
from .jsonutil import JSON, to_text, try_decode

_MAX_MESSAGE_LENGTH = 4000
_MAX_PLAIN_TEXT_LENGTH = 300
# An error inside a stream has no status, so its code or type supplies one.
_STATUS_BY_KIND = (
    (r"too_many_requests|rate_?limit|no_capacity|^429", 429),
    (r"overloaded", 529),
    (r"invalid_|context_length|safety|exceed_context|^400", 400),
    (r"timeout", 408),
)


def parse_error_response(status: int, data: bytes) -> GatewayError:
    """Returns the error in a response whose status is not 200."""
    text = redact(data.decode(errors="replace"))
    body = _leading_object(text)
    if body is not None:
        return parse_error_body(body, status)
    without_tags = re.sub(r"<[^<>]*>", " ", text[:_MAX_MESSAGE_LENGTH])
    reason = " ".join(without_tags.split())[:_MAX_PLAIN_TEXT_LENGTH]
    return GatewayError(f"HTTP {status}: {reason or 'no reason was given'}", status=status)


def parse_error_body(body: JSON, status: int | None = None) -> GatewayError:
    """Returns the error in a JSON body or in an event of a stream."""
    choice = _filtered_choice(body)
    if choice is not None:
        reason = _message_in(choice.get("content_filter_results"))[:_MAX_MESSAGE_LENGTH]
        hint = explain_filter(choice)
        return GatewayError(reason or "The response was blocked.", hint, code="content_filter")

    details = body["error"] if isinstance(body.get("error"), dict) else body
    code = str(details.get("code") or "")
    if status is None:
        is_filtered = _filtered_categories(details) or mentions_filter(to_text(details))
        status = 400 if is_filtered else _status_for(f"{code} {details.get('type')}".lower())
    message = _message_in(details)[:_MAX_MESSAGE_LENGTH] or code
    message = message or f"The deployment failed (status {status}) and gave no reason."
    error = GatewayError(message, status=status, code=code, param=str(details.get("param") or ""))
    if _filtered_categories(details):
        error.hint = explain_filter(details)
    if error.message == message:  # or else it held a token
        error.original = body
    return error


def explain_filter(report: object) -> str:
    """Returns a message that names the categories in a content filter's report."""
    categories = ", ".join(_filtered_categories(report)) or "no category was given"
    return (
        f"Azure's content filter stopped this ({categories}). "
        "The deployment's owner can change its filter."
    )


def _leading_object(text: str) -> JSON | None:
    """Returns the JSON object at the start of a text. Azure may put help text after it."""
    text = text.lstrip("\ufeff \t\r\n")
    try:
        _, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return None
    return try_decode(text[:end])


def _filtered_choice(body: JSON) -> JSON | None:
    """Partner models report a filtered response with status 400 and a completion."""
    choices = body.get("choices")
    if not isinstance(choices, list):
        return None
    for choice in choices:
        if isinstance(choice, dict) and choice.get("finish_reason") == "content_filter":
            return choice
    return None


def _status_for(kind: str) -> int:
    for pattern, status in _STATUS_BY_KIND:
        if re.search(pattern, kind):
            return status
    return 500


def _message_in(node: object) -> str:
    if isinstance(node, list):
        return "; ".join(_message_in(item) for item in node)
    if isinstance(node, str):
        nested = _leading_object(node)
        return _message_in(nested) if nested else node
    if not isinstance(node, dict):
        return ""
    if isinstance(node.get("loc"), list):
        # Pydantic's form, reworded as Claude words the same complaint.
        path = ".".join(str(step) for step in node["loc"] if step != "body")
        return f"{path}: {node.get('msg')}"
    summary = _message_in(node.get("message") or node.get("detail") or node.get("error"))
    details = _message_in(node.get("details"))  # often the only place that has the cause
    if details in summary:
        return summary
    return f"{summary}: {details}".removeprefix(": ")


def _filtered_categories(node: object) -> list[str]:
    """Azure spells the keys around a filter's results in several ways, so look at every level."""
    if isinstance(node, list):
        node = dict(enumerate(node))
    if not isinstance(node, dict):
        return []
    categories = []
    for key, value in node.items():
        if isinstance(value, dict) and value.get("filtered") is True:
            categories.append(str(key))
        else:
            categories += _filtered_categories(value)
    return list(dict.fromkeys(categories))
