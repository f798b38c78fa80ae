"""Token counts: reported ones in each dialect's form, and an estimate where there is no report."""

from __future__ import annotations

import math
import string
from typing import Any, NamedTuple

from .data import JSON, count, section

_WORD_BYTES = (string.ascii_letters + " ").encode()
_IMAGE_TOKENS = 2000
_PDF_CHARACTERS_PER_TOKEN = 20


class Usage(NamedTuple):
    input: int = 0  # all of it, as OpenAI counts; Messages leaves the next two out
    cached: int = 0
    written: int = 0
    output: int = 0
    reasoning: int = 0


def from_messages(usage: JSON) -> Usage:
    cached, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    reasoning = count(section(usage, "output_tokens_details"), "thinking_tokens")
    return Usage(count(usage, "input_tokens") + cached + written, cached, written, count(usage, "output_tokens"), reasoning)


def to_messages(usage: Usage) -> JSON:
    return {
        "input_tokens": max(usage.input - usage.cached - usage.written, 0),
        "cache_creation_input_tokens": usage.written,
        "cache_read_input_tokens": usage.cached,
        "output_tokens": usage.output,
    }


def from_openai(usage: JSON) -> Usage:
    given, made = ("prompt_tokens", "completion_tokens") if "prompt_tokens" in usage else ("input_tokens", "output_tokens")
    cache = section(usage, f"{given}_details")
    reasoning = count(section(usage, f"{made}_details"), "reasoning_tokens") or count(usage, "reasoning_tokens")
    output = count(usage, made)
    if count(usage, "total_tokens") == count(usage, given) + output + reasoning:
        output += reasoning  # Grok counts its reasoning apart
    cached = count(cache, "cached_tokens") or count(usage, "prompt_cache_hit_tokens")
    # Grok on Azure can report more cached tokens than input, which then cannot include them.
    total_input = count(usage, given) + (cached if cached > count(usage, given) else 0)
    return Usage(total_input, cached, count(cache, "cache_write_tokens"), output, reasoning)


def to_openai(usage: Usage, given: str, made: str) -> JSON:
    return {
        given: usage.input,
        f"{given}_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.written},
        made: usage.output,
        f"{made}_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.input + usage.output,
    }


def estimate(value: Any) -> int:
    """Errs high: compacting early costs little, while an overflow costs a turn."""
    return math.ceil(_weight(value))


def _weight(value: Any) -> float:
    if isinstance(value, str):
        data = value.encode(errors="replace")
        dense = len(data.translate(None, _WORD_BYTES))  # digits, punctuation and other scripts
        return (len(data) - dense) / 3.3 + dense * 0.7
    if isinstance(value, list):
        return sum(map(_weight, value))
    if not isinstance(value, dict):
        return 1
    kind = value.get("type")
    if kind in ("image", "image_url", "input_image"):
        return _IMAGE_TOKENS
    if kind in ("base64", "file", "input_file"):
        return max(len(str(value)) / _PDF_CHARACTERS_PER_TOKEN, _IMAGE_TOKENS)
    return sum(1 + len(key) / 4 + _weight(item) for key, item in value.items())
