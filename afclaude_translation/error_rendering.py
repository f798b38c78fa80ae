"""Writes an error in a client's dialect."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from .errors import GatewayError
from .jsonutil import JSON, Output

if TYPE_CHECKING:
    from .shapes import Dialect

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_OVERFLOW_FIGURES = (
    r"(?:limit of|length is) (?P<limit>\d+) .{0,80}?"
    r"(?:resulted in|requested|has|contains) (?P<used>\d+)",
    r"\((?P<used>\d+) tokens\) exceeds the available context size \((?P<limit>\d+)",
)
_IMAGE_REFUSED = re.compile(
    r"image(_url|s| inputs?)?'? (is |are )?(not|only) supported"
    r"|not support (image|vision)|invalid image|unsupported image",
    re.IGNORECASE,
)


def status_of(error: GatewayError) -> int:
    """Returns the HTTP status for the client."""
    return 400 if error.overflow else error.status


def status_for_claude_code(error: GatewayError, has_key_helper: bool) -> int:
    """Returns a status with which Claude Code shows an error at once, as it is worded.

    It has words of its own for a 404. With an `apiKeyHelper`, it retries a 403 for minutes.
    """
    status = status_of(error)
    return 400 if status == 404 or (status == 403 and has_key_helper) else status


def render_error(error: GatewayError, dialect: Dialect) -> Output:
    """Returns the body of an error response."""
    if dialect == "messages":
        return _render_for_anthropic(error)
    details = {
        **_original_details(error),
        "message": str(error),
        "type": _type_of(error),
        "param": error.param or None,
        "code": openai_code(error),
    }
    return {"error": details}


def openai_code(error: GatewayError) -> str | None:
    """Returns the code by which OpenAI's clients recognize an error."""
    if error.overflow:
        return "context_length_exceeded"
    if error.status == 429 and not error.code:
        return "rate_limit_exceeded"
    return error.code or None


def _type_of(error: GatewayError) -> str:
    fallback = "invalid_request_error" if error.status < 500 else "api_error"
    return _ERROR_TYPES.get(status_of(error), fallback)


def _original_details(error: GatewayError) -> JSON:
    details = error.original.get("error")
    return details if isinstance(details, dict) else {}


def _render_for_anthropic(error: GatewayError) -> Output:
    details = {"type": _type_of(error), "message": _message_for_claude_code(error)}
    original = error.original
    is_from_claude = original.get("type") == "error" and "sequence_number" not in original
    if is_from_claude and details.items() <= _original_details(error).items():
        return original
    return {"type": "error", "error": details}


def _message_for_claude_code(error: GatewayError) -> str:
    """Claude Code recovers by itself, but only from the wordings that it knows."""
    if error.overflow and "prompt is too long" not in error.message:
        for pattern in _OVERFLOW_FIGURES:
            if match := re.search(pattern, error.message):
                figures = f"{match['used']} tokens > {match['limit']} maximum"
                return f"prompt is too long: {figures} ({error})"
        return f"prompt is too long ({error})"
    if error.status in (400, 422) and _IMAGE_REFUSED.search(error.message):
        return f"Could not process image: {error}"
    return str(error)
