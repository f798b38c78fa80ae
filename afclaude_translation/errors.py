"""The one error type, and the errors that translation itself raises.

`error_parsing` reads an error from a deployment, and `error_rendering` writes one for a client.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from .jsonutil import JSON, MalformedJSONError, to_text

BAD_UPSTREAM = "no_api_reply"  # the code of a response that is not one of the API's
BAD_ANSWER = "invalid_model_output"  # the code of an answer that the model got wrong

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
        cure: str = "",
    ) -> None:
        self.message = redact(message)
        self.hint = hint or cure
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
    def cure(self) -> str:
        """The name of `hint` in version 0.1."""
        return self.hint

    @cure.setter
    def cure(self, hint: str) -> None:
        self.hint = hint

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
