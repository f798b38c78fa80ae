"""The one error type: how it is made, read from a deployment, and written for a client.

Azure has half a dozen envelopes for an error.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from .jsonutil import JSON, MalformedJSONError, Output, to_text, try_decode_start

if TYPE_CHECKING:
    from .shapes import Dialect

BAD_UPSTREAM = "no_api_reply"  # the code of a response that is not one of the API's
BAD_ANSWER = "invalid_model_output"  # the code of an answer that the model got wrong
THREAD_UNSUPPORTED = "thread_unsupported_request"

_OVERFLOW = re.compile(
    r"prompt is too long"
    r"|maximum (context|prompt) length"
    r"|exceeds? the (context window|configured limit|available context)"
    r"|longer than the model's context length"
    r"|exceeded model token limit"
    r"|Invalid '(messages|input)': array too long",
    re.IGNORECASE,
)
_FILTERED = re.compile(
    r"content[_ ]?filter|content_policy|content (management|safety) polic"
    r"|ResponsibleAIPolicy|SafetyBlocked|invalid_prompt|cyber_policy",
    re.IGNORECASE,
)
_NOT_STORED = re.compile(
    r"previous_response_not_found|item_not_found"
    r"|(Previous response|Item) with id .{1,200} not found"
)
_JSON_WEB_TOKEN = re.compile(r"(?<![\w-])eyJ[\w-]+\.[\w-]+\.[\w-]*")
_NUMBER = r"(\d{1,9}(?:\.\d+)?)"
_WAIT_IN_MESSAGE = re.compile(rf"(?:retry after|wait|try again in) {_NUMBER} ?s", re.IGNORECASE)
_MAX_MESSAGE_LENGTH = 4000
_MAX_PLAIN_TEXT_LENGTH = 300
_CODEX_WAIT_SECONDS = 2  # its five tries then span more than after an error inside a stream
# An error inside a stream has no status, so its code or type supplies one.
_STATUS_BY_KIND = (
    (r"too_many_requests|rate_?limit|no_capacity|^429", 429),
    (r"overloaded", 529),
    (r"invalid_|context_length|safety|exceed_context|^400", 400),
    (r"timeout", 408),
)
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


class GatewayError(Exception):
    """What failed, with a hint that names the command or setting that fixes it."""

    def __init__(
        self,
        message: str,
        hint: str = "",
        status: int = 400,
        *,
        code: str = "",
        param: str = "",
    ) -> None:
        self.message = redact(message)
        self.hint = hint
        self.status = status
        self.code = code
        self.param = param
        self.host = ""  # the one that gave this error, if any did
        self.blocks_target = False  # every request to that target would meet it
        self.headers: dict[str, str] = {}
        self.original: JSON = {}  # the deployment's own body, for a client of the same dialect

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".rstrip()

    @property
    def transient(self) -> bool:
        """Whether another target, or a later try, might do better."""
        return self.status in (408, 429) or self.status >= 500

    @property
    def wait(self) -> int | None:
        """The seconds after which the deployment wants the next try, if it says."""
        if "retry-after" not in self.headers:
            return None
        return int(self.headers["retry-after"])

    @property
    def overflow(self) -> bool:
        """Whether the prompt is too long for the model."""
        if self.status not in (400, 413, 422):
            return False
        return self.code == "context_length_exceeded" or bool(_OVERFLOW.search(self.message))

    @property
    def is_filtered(self) -> bool:
        """Whether a content filter stopped the request, which must then not be sent again."""
        if self.status not in (400, 422):
            return False
        return mentions_filter(f"{self.code} {self} {to_text(self.original)}")

    @property
    def lacks_stored_item(self) -> bool:
        """Whether the request names a stored response or item that this resource does not have."""
        return self.status in (400, 404) and bool(_NOT_STORED.search(f"{self.code} {self.message}"))

    @property
    def is_about_thread(self) -> bool:
        """Whether the client recovers from it by sending the whole of a message thread."""
        return self.code.startswith("thread_")

    def take_headers(self, headers: Mapping[str, str]) -> None:
        """Keeps a response's headers, with the wait in whole seconds wherever it was stated."""
        self.headers = dict(headers)
        self.headers.pop("retry-after", None)
        seconds = self._stated_wait(headers)
        if seconds is not None:
            self.headers["retry-after"] = str(math.ceil(seconds))

    def without_retry(self) -> GatewayError:
        """Tells the client's SDK not to try again, and returns this error."""
        self.headers["x-should-retry"] = "false"
        return self

    def without_frames(self) -> GatewayError:
        """Returns this error, fit to be stored. Its frames would keep a request in memory."""
        self.__traceback__ = self.__context__ = None
        return self

    def for_every_request(self) -> GatewayError:
        """Notes that every request to the target would meet this error, and returns it."""
        self.blocks_target = True
        return self

    def _stated_wait(self, headers: Mapping[str, str]) -> float | None:
        if match := re.fullmatch(_NUMBER, headers.get("retry-after", "")):
            return float(match[1])
        if match := re.fullmatch(_NUMBER, headers.get("retry-after-ms", "")):
            return float(match[1]) / 1000
        if match := _WAIT_IN_MESSAGE.search(self.message):
            return float(match[1])
        return None


def mentions_filter(text: str) -> bool:
    """Returns whether an error's text speaks of a content filter."""
    return _FILTERED.search(text) is not None


def redact(text: str) -> str:
    """Masks anything that looks like an Azure token."""
    return _JSON_WEB_TOKEN.sub("[token]", text)


def quote(value: object) -> str:
    """Returns the start of a value that somebody else chose, for use in a message."""
    if isinstance(value, str):
        return f"'{value[:80]}'"
    return to_text(value)[:80]


def bad_request_error(error: MalformedJSONError) -> GatewayError:
    """Returns the error for a client's request of the wrong shape."""
    return GatewayError(f"The request is malformed: {error}.")


def bad_upstream_error(problem: MalformedJSONError | str) -> GatewayError:
    """Returns the error for a response of the wrong shape, such as a proxy's sign-in page."""
    return GatewayError(
        f"The deployment returned an invalid response: {problem}.",
        "If a proxy or gateway stands in between, check that it lets the request through, "
        "and check Foundry__Endpoint.",
        502,
        code=BAD_UPSTREAM,
    )


def bad_answer_error(problem: str) -> GatewayError:
    """Returns the error for an answer that was paid for and must not be used."""
    return GatewayError(problem, "Try again, or use another model.", 502, code=BAD_ANSWER)


def truncated_stream_error() -> GatewayError:
    """Returns the error for a stream that ended without its finish signal."""
    message = "The deployment's stream ended before the response was finished."
    return GatewayError(message, "Try again.", 502)


def unsupported_error(
    what: str,
    hint: str = "Leave it out, or use a deployment that speaks this API itself.",
    param: str = "",
) -> GatewayError:
    """Returns the error for something that the deployment's dialect has no form for."""
    message = f"{what} is not supported by this deployment."
    return GatewayError(message, hint, code="unsupported_parameter", param=param)


def parse_error_response(status: int, data: bytes) -> GatewayError:
    """Returns the error in a response whose status is not 200."""
    text = redact(data.decode("utf-8-sig", "replace"))
    body = try_decode_start(text)  # Azure may put help text after it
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
    code = _code_in(details)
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


def _filtered_choice(body: JSON) -> JSON | None:
    """Partner models report a filtered response with status 400 and a completion."""
    choices = body.get("choices")
    if not isinstance(choices, list):
        return None
    for choice in choices:
        if isinstance(choice, dict) and choice.get("finish_reason") == "content_filter":
            return choice
    return None


def _code_in(details: JSON) -> str:
    code = details.get("code")
    if not code and isinstance(details.get("details"), dict):
        code = details["details"].get("error_code")  # Claude's place for it
    return str(code or "")


def _status_for(kind: str) -> int:
    for pattern, status in _STATUS_BY_KIND:
        if re.search(pattern, kind):
            return status
    return 500


def _message_in(node: object) -> str:
    if isinstance(node, list):
        return "; ".join(_message_in(item) for item in node)
    if isinstance(node, str):
        nested = try_decode_start(node)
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


def status_of(error: GatewayError) -> int:
    """Returns the HTTP status for the client."""
    return 400 if error.overflow else error.status


def adapt_for_claude_code(error: GatewayError) -> None:
    """Gives a refusal a status with which Claude Code shows it at once, as it is worded.

    It has words of its own for a 403 and a 404. After a 400 it sends the request three more times,
    and gives up features for them, which cannot help where the gateway itself has said no.
    """
    is_final = error.headers.get("x-should-retry") == "false" and not error.host
    is_about_thread = "thread_not_found" in to_text(error.original)  # it then sends everything
    status = status_of(error)
    if (status in (403, 404) and not is_about_thread) or (status == 400 and is_final):
        error.status = 412
        error.without_retry()


def headers_for_codex(error: GatewayError) -> dict[str, str]:
    """Returns an error's headers. Codex ends its turn at a 429 that names no wait."""
    if error.status != 429 or error.wait:
        return error.headers
    return error.headers | {"retry-after": str(_CODEX_WAIT_SECONDS)}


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
    details: Output = {"type": _type_of(error), "message": _message_for_claude_code(error)}
    original = error.original
    is_from_claude = original.get("type") == "error" and "sequence_number" not in original
    if is_from_claude and details.items() <= _original_details(error).items():
        return original
    if error.is_about_thread:
        details["details"] = {"error_code": error.code}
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
