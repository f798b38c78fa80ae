"""Token counts: reported ones in each dialect's form, and an estimate where there is no report."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from .jsonutil import JSON, Output, get_count, get_object, get_objects, objects_in

BYTES_PER_TOKEN = 4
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

    def plus(self, other: Usage) -> Usage:
        """Returns the sum of two counts."""
        return Usage(*map(sum, zip(self, other)))


class Report(NamedTuple):
    """What a response has said about its bill so far."""

    usage: Usage = Usage()
    is_complete: bool = False
    written_for_an_hour: int = 0  # of the tokens that were written to the cache
    tier: str = ""  # of service, such as "priority"
    searches: int = 0
    has_counts: bool = False  # even if they are zeros

    def plus(self, earlier: Report) -> Report:
        """Returns the sum of two attempts' bills."""
        if earlier.usage == Usage():
            return self
        return Report(
            usage=self.usage.plus(earlier.usage),
            is_complete=earlier.is_complete and (self.is_complete or self.usage == Usage()),
            written_for_an_hour=self.written_for_an_hour + earlier.written_for_an_hour,
            tier=self.tier or earlier.tier,
            searches=self.searches + earlier.searches,
        )


def billed(report: Report, has_begun: bool, estimate: Callable[[], Usage]) -> Report:
    """Returns the bill of one attempt, on any route and however it ended.

    What was reported is exact. Once a deployment has begun to answer, the rest is estimated, and
    none of the prompt is taken to be cached.
    """
    if report.is_complete or not (has_begun or report.usage.input):
        return report
    guess = estimate()
    counts = report.usage if report.usage.input else guess
    return report._replace(usage=counts._replace(output=max(counts.output, guess.output)))


def report_of_messages(reported: JSON, is_complete: bool) -> Report:
    """Reads the bill in the `usage` of a Messages response."""
    # A compaction on the server is billed too, but is left out of the counts beside its entry.
    steps = objects_in(reported.get("iterations"))
    compactions = [step for step in steps if step.get("type") == "compaction"]
    counts = Usage()
    written_for_an_hour = 0
    for part in (reported, *compactions):
        counts = counts.plus(from_messages(part))
        lifetimes = get_object(part, "cache_creation")
        written_for_an_hour += get_count(lifetimes, "ephemeral_1h_input_tokens")
    return Report(
        usage=counts,
        is_complete=is_complete and counts.input > 0,
        written_for_an_hour=written_for_an_hour,
        searches=get_count(get_object(reported, "server_tool_use"), "web_search_requests"),
    )


def report_of_openai(response: JSON, so_far: Report) -> Report:
    """Adds what a response of OpenAI's APIs, or a chunk of one, says about its bill."""
    if isinstance(response.get("service_tier"), str):
        so_far = so_far._replace(tier=response["service_tier"])
    if not response.get("usage"):
        return so_far
    counts = from_openai(get_object(response, "usage"))
    kinds = [item.get("type") for item in get_objects(response, "output")]
    searches = kinds.count("web_search_call")
    is_complete = counts.input > 0
    return so_far._replace(
        usage=counts, is_complete=is_complete, searches=searches, has_counts=True
    )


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


def estimate_prompt(data: bytes, body: JSON) -> int:
    """Estimates a request's tokens by its length, as Azure does, but without attachments' bytes."""
    by_length = len(data) // BYTES_PER_TOKEN
    return min(by_length, estimate_tokens(body)) if b"base64" in data else by_length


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
