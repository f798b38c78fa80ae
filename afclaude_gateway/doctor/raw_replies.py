"""A reply to one of `doctor`'s fixed prompts, as the bug report holds it for a replay.

A body keeps its events, its fields, their order and its counts. A gateway on the way may have added
anything to it, so a string stays only under a field that is listed here:

- A term of the API, or the wording of an error, is scrubbed.
- In what the model wrote, any word that the fixed prompts do not call for becomes x's.
- Every other string, such as an id, a signature or a prompt, is replaced by a stand-in.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from afclaude_translation.jsonutil import JSON, Output, to_text, try_decode
from afclaude_translation.model import UpstreamRequest

from ..state import quoted_words
from .scrubbing import Scrubber, public_name

_TERMS = frozenset(
    """
    type object role status stop_reason finish_reason reason outcome phase service_tier severity
    effort reasoning_effort summary tool_choice include required media_type ttl
    prompt_cache_retention loc
    """.split()
)
_WORDINGS = frozenset("error message code error_code param detail msg".split())
_MODELS_TEXTS = frozenset(
    "text thinking content reasoning reasoning_content delta partial_json arguments name".split()
)
_EXPECTED_WORDS = quoted_words.ERROR_WORDS | frozenset(
    "ok i lookup returned red green blue yellow bash command make test verdict allow think".split()
)
_RANDOM_WORD = re.compile(r"k[0-9a-f]{8}|v[0-9a-f]{12}")  # of the check of tools
_WORD_OR_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}|\\.|[^\W_]+")
_FIELD_NAME = re.compile(r"[A-Za-z_$]+(_\d[a-z]_[a-z_]+)?")  # as in ephemeral_1h_input_tokens
_LARGEST_COUNT = 10_000_000  # a larger number is a time, or an id
_LINE = re.compile(r"(?P<field>(?:data|event): ?)?(?P<value>[^\r\n]+)")

_TELLING_HEADER = re.compile(
    r"content-type|retry-after(-ms)?|x-should-retry|x-ms-error-code"
    r"|(x|anthropic)-ratelimit-.*(requests|tokens|limit|remaining|reset)"
)
_USUAL_HEADER = re.compile(
    r"(x-ms|x-ratelimit|x-envoy|x-accel|x-content|apim|azure\w*|anthropic|openai|content)-[a-z-]+"
    r"|(x-)?request-id|date|server|vary|connection|transfer-encoding|strict-transport-security"
)


def describe_request(sent: UpstreamRequest, scrubber: Scrubber) -> Output:
    """Returns the shape of a request, without its prompt."""
    body = _Copier(scrubber, has_prompts=True).copy(sent.body)
    return {"route": sent.route, "betas": list(map(scrubber.scrub_term, sent.betas)), "body": body}


def describe_reply(
    status: int, headers: Mapping[str, str], body: bytes, scrubber: Scrubber
) -> Output:
    """Returns a reply's status, its telling headers and its body."""
    telling = {}
    for name, value in headers.items():
        if not _TELLING_HEADER.fullmatch(name):
            scrubber.hide(value)
    for name, value in headers.items():
        if _TELLING_HEADER.fullmatch(name):
            telling[scrubber.scrub_term(name)] = scrubber.scrub(value)
    text = _copy_body(body.decode(errors="replace"), scrubber)
    return {"status": status, "headers": telling, "body": text}


def header_name(name: str, scrubber: Scrubber) -> str:
    """Returns the name of a header, unless that could be one of the company's own."""
    if _TELLING_HEADER.fullmatch(name) or _USUAL_HEADER.fullmatch(name):
        return scrubber.scrub_term(name)
    return "[other]"


def _copy_body(text: str, scrubber: Scrubber) -> str:
    copier = _Copier(scrubber, has_prompts=False)
    parts: list[object] = []  # text as it will stand, and copies of JSON objects
    if (whole := try_decode(text)) is not None:
        parts.append(copier.copy(whole))
    else:
        for line in re.split(r"([\r\n]+)", text):
            parts += _copy_line(line, copier, scrubber)
    copier.finish()
    return "".join(part if isinstance(part, str) else to_text(part) for part in parts)


def _copy_line(line: str, copier: _Copier, scrubber: Scrubber) -> list[object]:
    match = _LINE.fullmatch(line)
    if match is None or match["value"] == "[DONE]":
        return [line]
    field = match["field"] or ""
    if field.startswith("event"):
        return [field, scrubber.scrub_term(match["value"])]
    if (event := try_decode(match["value"])) is not None:
        return [field, copier.copy(event)]
    return [field, _mask_words(match["value"])]


class _Copier:
    """Copies the JSON objects of one body. A reply's copies are fit to be shown after `finish`."""

    def __init__(self, scrubber: Scrubber, has_prompts: bool) -> None:
        self._scrubber = scrubber
        self._has_prompts = has_prompts
        self._wordings: list[tuple[JSON, str]] = []
        self._pieces: dict[tuple[str, str], list[JSON]] = {}  # of each streamed text

    def copy(self, event: JSON) -> JSON:
        """Returns the copy of a whole body, or of one event."""
        block = str([event.get(name) for name in ("type", "index", "output_index")])
        return self._copy_object(event, block, is_delta=False)

    def finish(self) -> None:
        """Does what needs the whole body: a word may be cut in two, or be hidden further on."""
        for holder, field in self._wordings:
            holder[field] = self._scrubber.scrub(quoted_words.remove_from(holder[field], {}))
        for (_, field), holders in self._pieces.items():
            masked = _mask_words("".join(holder[field] for holder in holders))
            for holder in holders:
                length = len(holder[field])
                holder[field], masked = masked[:length], masked[length:]

    def _copy_object(self, source: JSON, block: str, is_delta: bool) -> JSON:
        copy: JSON = {}
        for field, value in source.items():
            is_piece = (is_delta or field == "delta") and field != "name"
            if not _FIELD_NAME.fullmatch(field) or self._scrubber.scrub_term(field) != field:
                field = self._scrubber.hide(field)
            copy[field] = value
            if isinstance(value, str) and field in _WORDINGS and not self._has_prompts:
                self._wordings.append((copy, field))
            elif isinstance(value, str) and field in _MODELS_TEXTS and is_piece:
                self._pieces.setdefault((block, field), []).append(copy)
            else:
                copy[field] = self._copy_value(value, field, block, is_piece)
        return copy

    def _copy_value(self, value: object, field: str, block: str, is_delta: bool) -> object:
        if isinstance(value, dict):
            return self._copy_object(value, block, is_delta)
        if isinstance(value, list):
            return [self._copy_value(item, field, block, is_delta) for item in value]
        if isinstance(value, (int, float)) and abs(value) > _LARGEST_COUNT:
            return 0
        if not isinstance(value, str):
            return value
        if field in _TERMS and " " not in value:
            return self._scrubber.scrub_term(value)
        if field == "model":
            return public_name(value) or self._scrubber.hide(value)
        is_prompt = self._has_prompts and field not in ("name", "arguments")
        if field in _MODELS_TEXTS and not is_prompt:
            return _mask_words(value)
        return self._scrubber.hide(value)


def _mask_words(text: str) -> str:
    """Keeps the length of a text, and keeps the arguments of a call valid JSON."""

    def mask(match: re.Match[str]) -> str:
        word = match[0]
        if word.startswith("\\u"):
            return "\\u0078"
        if word.startswith("\\") or word.lower() in _EXPECTED_WORDS or _RANDOM_WORD.fullmatch(word):
            return word
        return ("1" if word.isdigit() else "x") * len(word)

    return _WORD_OR_ESCAPE.sub(mask, text)
