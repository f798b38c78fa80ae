"""The one error type: how it is read from a deployment, and how each client dialect sees it."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from . import sse
from .data import JSON, Malformed, as_text, object_in

UNUSABLE = "no_api_reply"
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_STATUS_IN_STREAM = (
    (r"too_many_requests|rate_?limit|no_capacity|^429", 429),
    (r"overloaded", 529),
    (r"invalid_|context_length|content_filter|safety|exceed_context|^400", 400),
    (r"timeout", 408),
)
_OVERFLOW = re.compile(
    r"prompt is too long|maximum (context|prompt) length|exceeds? the (context window|configured limit|available context)|"
    r"longer than the model's context length|exceeded model token limit|"
    r"Invalid '(messages|input)': array too long",
    re.I,
)
_OVERFLOW_FIGURES = (
    r"(?:limit of|length is) (?P<limit>\d+) .{0,80}?(?:resulted in|requested|has|contains) (?P<used>\d+)",
    r"\((?P<used>\d+) tokens\) exceeds the available context size \((?P<limit>\d+)",
)
_IMAGE_REFUSED = re.compile(
    r"image(_url|s| inputs?)?'? (is |are )?(not|only) supported|not support (image|vision)|invalid image|unsupported image", re.I
)
_FILTERED = re.compile(
    r"content_?filter|ResponsibleAIPolicy|SafetyBlocked|content (management|safety) polic|content_policy|invalid_prompt", re.I
)
_TOKEN = re.compile(r"(?<![\w-])eyJ[\w-]+\.[\w-]+\.[\w-]*")
_LONGEST_MESSAGE = 4000


class Fault(Exception):
    """What failed, and the command or setting that cures it."""

    def __init__(self, message: str, cure: str = "", status: int = 400, *, code: str = "", param: str = "") -> None:
        self.message, self.cure, self.status, self.code, self.param = redact(message), cure, status, code, param
        self.headers: dict[str, str] = {}
        self.original: JSON = {}  # the deployment's own body, for a client of the same dialect

    def __str__(self) -> str:
        return f"{self.message} {self.cure}".rstrip()

    @property
    def transient(self) -> bool:
        """Whether another target, or a later try, might do better."""
        return self.status in (408, 429) or self.status >= 500

    @property
    def wait(self) -> int | None:
        return int(self.headers["retry-after"]) if "retry-after" in self.headers else None

    @property
    def overflow(self) -> bool:
        return self.status in (400, 413, 422) and (self.code == "context_length_exceeded" or bool(_OVERFLOW.search(self.message)))

    @property
    def is_filtered(self) -> bool:
        """Whether a content filter stopped the request, which must then not be sent again."""
        return self.status in (400, 422) and bool(_FILTERED.search(f"{self.code} {self} {as_text(self.original)}"))

    def take_headers(self, headers: Mapping[str, str]) -> None:
        """Keeps the reply's headers, with the wait in whole seconds wherever it was stated."""
        self.headers = dict(headers)
        stated = (
            (re.fullmatch(r"(\d{1,9}(?:\.\d+)?)", self.headers.pop("retry-after", "")), 1),
            (re.fullmatch(r"(\d{1,9}(?:\.\d+)?)", headers.get("retry-after-ms", "")), 1000),
            (re.search(r"(?:retry after|wait|try again in) (\d{1,9}(?:\.\d+)?) ?s", self.message, re.I), 1),
        )
        for found, per_second in stated:
            if found:
                self.headers["retry-after"] = str(math.ceil(float(found[1]) / per_second))
                return


def redact(text: str) -> str:
    return _TOKEN.sub("[token]", text)


def unusable(error: Malformed | str) -> Fault:
    cure = "If a proxy or gateway stands in between, check that it lets the request through, and check Foundry__Endpoint."
    return Fault(f"The deployment's answer is no API reply: {error}.", cure, 502, code=UNUSABLE)


def unfinished() -> Fault:
    return Fault("The deployment's stream ended before the reply was finished.", "Try again.", 502)


def from_reply(status: int, data: bytes) -> Fault:
    text = redact(data.decode(errors="replace"))
    if (body := _leading_object(text)) is not None:
        return from_body(body, status)
    words = " ".join(re.sub(r"<[^<>]*>", " ", text[:_LONGEST_MESSAGE]).split())[:300]
    return Fault(f"HTTP {status}: {words or 'no reason was given'}", status=status)


def _leading_object(text: str) -> JSON | None:
    """Returns the JSON object at the start of a text. Azure may put help text after it."""
    text = text.lstrip("\ufeff \t\r\n")
    try:
        _, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return None
    return object_in(text[:end])


def _filtered_choice(body: JSON) -> JSON | None:
    """Partner models answer a filtered reply with status 400 and a completion."""
    choices = body.get("choices")
    for choice in choices if isinstance(choices, list) else ():
        if isinstance(choice, dict) and choice.get("finish_reason") == "content_filter":
            return choice
    return None


def from_body(body: JSON, status: int | None = None) -> Fault:
    """Azure has half a dozen error envelopes. Inside a stream there is no status, so the error's kind supplies one."""
    if choice := _filtered_choice(body):
        reason = _words(choice.get("content_filter_results"))[:_LONGEST_MESSAGE]
        return Fault(reason or "The reply was blocked.", filter_verdict(choice), code="content_filter")
    error = body["error"] if isinstance(body.get("error"), dict) else body
    code, param = (str(error.get(key) or "") for key in ("code", "param"))
    if status is None:
        kinds = f"{code} {error.get('type')}".lower()
        status = next((meant for pattern, meant in _STATUS_IN_STREAM if re.search(pattern, kinds)), 500)
    message = _words(error)[:_LONGEST_MESSAGE] or code or f"The deployment failed (status {status}) and gave no reason."
    fault = Fault(message, status=status, code=code, param=param)
    if _filtered(error):
        fault.cure = filter_verdict(error)
    if fault.message == message:
        fault.original = body
    return fault


def _words(error: Any) -> str:
    if isinstance(error, list):
        return "; ".join(map(_words, error))
    if isinstance(error, str):
        nested = _leading_object(error)
        return _words(nested) if nested else error
    if not isinstance(error, dict):
        return ""
    if isinstance(error.get("loc"), list):  # pydantic's form, reworded as Claude words the same complaint
        return f"{'.'.join(str(step) for step in error['loc'] if step != 'body')}: {error.get('msg')}"
    summary = _words(error.get("message") or error.get("detail") or error.get("error"))
    details = _words(error.get("details"))  # often the only place that has the cause
    return summary if details in summary else f"{summary}: {details}".removeprefix(": ")


def filter_verdict(report: Any) -> str:
    categories = ", ".join(_filtered(report)) or "no category was given"
    return f"Azure's content filter stopped this ({categories}). The deployment's owner can change its filter."


def _filtered(node: Any) -> list[str]:
    """Azure spells the keys around its verdicts in several ways, so look for the verdicts themselves."""
    found: list[str] = []
    for key, value in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        found += [str(key)] if isinstance(value, dict) and value.get("filtered") is True else _filtered(value)
    return list(dict.fromkeys(found))


def filtered_for_codex(explanation: str) -> Fault:
    """Codex repeats an incomplete response five times, and stops only at an error with this code."""
    return Fault(explanation or filter_verdict(None), code="invalid_prompt")


def status_of(fault: Fault) -> int:
    return 400 if fault.overflow else fault.status


def render(fault: Fault, dialect: str) -> JSON:
    kind = _TYPES.get(status_of(fault), "invalid_request_error" if fault.status < 500 else "api_error")
    from_claude = fault.original.get("type") == "error" and "sequence_number" not in fault.original
    error = fault.original.get("error")
    error = error if isinstance(error, dict) else {}
    if dialect != "messages":
        code = (
            "context_length_exceeded"
            if fault.overflow
            else fault.code or ("rate_limit_exceeded" if fault.status == 429 else None)
        )
        return {"error": {**error, "message": str(fault), "type": kind, "param": fault.param or None, "code": code}}
    message = _for_claude_code(fault)
    if from_claude and error.get("type") == kind and error.get("message") == message:
        return fault.original
    return {"type": "error", "error": {"type": kind, "message": message}}


def _for_claude_code(fault: Fault) -> str:
    """Claude Code recovers by itself, but only from the wordings that it knows."""
    if fault.overflow and "prompt is too long" not in fault.message:
        found = next(filter(None, (re.search(pattern, fault.message) for pattern in _OVERFLOW_FIGURES)), None)
        figures = f": {found['used']} tokens > {found['limit']} maximum" if found else ""
        return f"prompt is too long{figures} ({fault})"
    if fault.status in (400, 422) and _IMAGE_REFUSED.search(fault.message):
        return f"Could not process image: {fault}"
    return str(fault)


def render_in_stream(fault: Fault, dialect: str) -> bytes:
    body = render(fault, dialect)
    if dialect != "responses":
        return sse.frame_of(body)
    # The SDKs raise on `error`; Codex reads the reason from `response.failed`.
    reason = {"code": body["error"]["code"] or "server_error", "message": str(fault)}
    failed = {"id": "resp_failed", "object": "response", "status": "failed", "output": [], "error": reason}
    return sse.frame_of({"type": "error", **reason, **body}) + sse.frame_of({"type": "response.failed", "response": failed})


def not_carried(what: str, cure: str = "Leave it out, or use a deployment that speaks this API itself.") -> Fault:
    return Fault(f"{what} cannot be carried to this deployment.", cure, code="unsupported_parameter")


def quoted(value: object) -> str:
    return f"'{value[:80]}'" if isinstance(value, str) else as_text(value)[:80]
