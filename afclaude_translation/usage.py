"""Token counts: reported ones in each dialect's form, and an estimate where there is no report."""

from __future__ import annotations

import math
from typing import NamedTuple

from .jsonutil import JSON, Output, get_count, get_object

_WORD_BYTES = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz "
_WORD_BYTES_PER_TOKEN = 3.3
_TOKENS_PER_OTHER_BYTE = 0.7  # digits, punctuation and other scripts
_TOKENS_PER_IMAGE = 2000
_PDF_CHARACTERS_PER_TOKEN = 20


class Usage(NamedTuple):
    """The tokens of one response."""

    input: int = 0  # all of it, as OpenAI counts; Messages leaves the next two out
    cached: int = 0  # read from the prompt cache
    written: int = 0  # written to the prompt cache
    output: int = 0
    reasoning: int = 0  # a part of the output


def from_messages(reported: JSON) -> Usage:
    """Reads the usage of a Messages response."""
    cached = get_count(reported, "cache_read_input_tokens")
    written = get_count(reported, "cache_creation_input_tokens")
    return Usage(
        input=get_count(reported, "input_tokens") + cached + written,
        cached=cached,
        written=written,
        output=get_count(reported, "output_tokens"),
        reasoning=get_count(get_object(reported, "output_tokens_details"), "thinking_tokens"),
    )


def to_messages(usage: Usage) -> Output:
    """Writes the usage of a Messages response."""
    return {
        "input_tokens": max(usage.input - usage.cached - usage.written, 0),
        "cache_creation_input_tokens": usage.written,
        "cache_read_input_tokens": usage.cached,
        "output_tokens": usage.output,
    }


def from_openai(reported: JSON) -> Usage:
    """Reads the usage of a response from any of OpenAI's APIs."""
    is_chat = "prompt_tokens" in reported
    input_key = "prompt_tokens" if is_chat else "input_tokens"
    output_key = "completion_tokens" if is_chat else "output_tokens"
    input_details = get_object(reported, f"{input_key}_details")
    output_details = get_object(reported, f"{output_key}_details")

    input_tokens = get_count(reported, input_key)
    output_tokens = get_count(reported, output_key)
    reasoning = get_count(output_details, "reasoning_tokens")
    reasoning = reasoning or get_count(reported, "reasoning_tokens")
    if get_count(reported, "total_tokens") == input_tokens + output_tokens + reasoning:
        output_tokens += reasoning  # Grok counts its reasoning apart
    cached = get_count(input_details, "cached_tokens")
    cached = cached or get_count(reported, "prompt_cache_hit_tokens")
    if cached > input_tokens:
        input_tokens += cached  # Grok on Azure counts its cache apart too
    written = get_count(input_details, "cache_write_tokens")
    return Usage(input_tokens, cached, written, output_tokens, reasoning)


def to_openai(usage: Usage, input_key: str, output_key: str) -> Output:
    """Writes the usage of a Chat or Responses response, which differ in two names."""
    input_details = {"cached_tokens": usage.cached, "cache_write_tokens": usage.written}
    return {
        input_key: usage.input,
        f"{input_key}_details": input_details,
        output_key: usage.output,
        f"{output_key}_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.input + usage.output,
    }


def estimate_tokens(value: object) -> int:
    """Estimates the tokens in any part of a request.

    It errs high: compacting early costs little, while an overflow costs a turn.
    """
    return math.ceil(_weigh(value))


def _weigh(value: object) -> float:
    if isinstance(value, str):
        data = value.encode(errors="replace")
        other_bytes = len(data.translate(None, _WORD_BYTES))
        word_bytes = len(data) - other_bytes
        return word_bytes / _WORD_BYTES_PER_TOKEN + other_bytes * _TOKENS_PER_OTHER_BYTE
    if isinstance(value, list):
        return sum(map(_weigh, value))
    if not isinstance(value, dict):
        return 1
    kind = value.get("type")
    if kind in ("image", "image_url", "input_image"):
        return _TOKENS_PER_IMAGE
    if kind in ("base64", "file", "input_file"):
        return max(len(str(value)) / _PDF_CHARACTERS_PER_TOKEN, _TOKENS_PER_IMAGE)
    return sum(1 + len(key) / 4 + _weigh(item) for key, item in value.items())
