"""Whose prompt cache is kept through a pause, for how long, and with what request. Pure.

Claude's cache lasts five minutes or an hour from the start of the request that last used it. A
*refresh* reads it shortly before then, which renews it for a small part of the price of a write.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from afclaude_translation import prices
from afclaude_translation.jsonutil import JSON, objects_in
from afclaude_translation.model import ClientRequest
from afclaude_translation.usage import Usage

LEAD_SECONDS = 15  # by which a refresh comes before the expiry
_LIFETIME_SECONDS = 300
_HOUR_SECONDS = 3600
# Most pauses that end at all end soon. In real sessions, shares from 0.2 to 0.3 did about equally.
_SHARE_OF_A_REWRITE = 0.25
_SHARE_OF_A_HIT = 0.9  # the tools and system prompt alone can be most of a short conversation
_TYPICAL_MODEL = "claude-sonnet"
_INTERACTIVE_CLAUDE_CODE = re.compile(r"claude-cli/\S+ \(\w+, (cli|claude-vscode|claude-desktop)\b")
_SCRIPTED_CODEX = re.compile("exec|sdk|mcp")
_ASKS_FOR_SUMMARY = "CRITICAL: Respond with TEXT ONLY"  # how Claude Code begins to compact


class Outline(NamedTuple):
    """What tells a conversation from a side call that has no tools either. It holds no content."""

    system: int
    size: int

    @classmethod
    def of(cls, request: ClientRequest) -> Outline:
        """Returns a request's outline."""
        texts = [str(block.get("text")) for block in objects_in(request.body.get("system"))]
        return cls(hash(tuple(texts)), len(request.raw))


def is_interactive(request: ClientRequest) -> bool:
    """Returns whether a request is from the main thread of a client that a person sits at."""
    headers = request.headers
    if request.dialect == "messages":
        has_person = _INTERACTIVE_CLAUDE_CODE.match(headers.get("user-agent", "")) is not None
    else:
        originator = headers.get("originator", "codex").lower()
        is_codex = originator.startswith("codex") and "thread-id" in headers
        has_person = is_codex and not _SCRIPTED_CODEX.search(originator)
    return has_person and request.is_main_thread and "x-openai-subagent" not in headers


def is_compaction(request: ClientRequest) -> bool:
    """Returns whether a request asks for the summary that will replace its conversation."""
    if request.dialect != "messages":
        return _kind_of_codex_request(request) == "compaction"
    messages = objects_in(request.body.get("messages"))
    from_user = [each.get("content") for each in messages if each.get("role") == "user"]
    content = from_user[-1] if from_user else ""
    texts = [content, *(block.get("text") for block in objects_in(content))]
    return any(isinstance(text, str) and text.startswith(_ASKS_FOR_SUMMARY) for text in texts)


def is_side_call(request: ClientRequest, last_turn: Outline | None) -> bool:
    """Returns whether a main thread's request is not a turn, such as the one for a title."""
    if request.dialect != "messages":
        return _kind_of_codex_request(request) != "turn"
    messages = objects_in(request.body.get("messages"))
    follows_answer = len(messages) > 1 and messages[-2].get("role") == "assistant"
    # A side question, a suggestion or a recap caches only the history that it borrows.
    if follows_answer and _marks_in(messages[-2]) and not _marks_in(messages[-1]):
        return True
    if tools := objects_in(request.body.get("tools")):
        return not any("input_schema" in tool for tool in tools)  # a web search
    if len(messages) == 1 and request.body.get("thinking") in (None, {"type": "disabled"}):
        return True
    outline = Outline.of(request)
    return bool(last_turn and outline.system != last_turn.system and outline.size < last_turn.size)


def lifetime_of(body: JSON) -> int:
    """Returns the seconds for which Claude caches the whole of a request's cached prefix."""
    for holder in [body, *reversed(objects_in(body.get("messages")))]:
        if marks := _marks_in(holder):
            return _seconds_of(marks[-1])
    marks = _marks_in({"content": body.get("system")})
    return _seconds_of(marks[-1]) if marks else _LIFETIME_SECONDS


def is_worth_a_refresh(model: str, lifetime: int, tokens: int, spent: list[Usage]) -> bool:
    """Returns whether to refresh once more. `spent` includes what that one would use."""
    price = prices.list_price(model) or prices.list_price(
        prices.nearest_relative(model if model.startswith("claude") else _TYPICAL_MODEL)
    )
    if price is None:
        return False
    for_an_hour = tokens if lifetime == _HOUR_SECONDS else 0
    rewrite = price.cost(Usage(input=tokens, written=tokens), for_an_hour)
    return sum(map(price.cost, spent)) <= _SHARE_OF_A_REWRITE * rewrite


def refresh_options(body: JSON) -> list[JSON]:
    """Returns the changes that may make a request a refresh, the cheapest first.

    Thinking, effort and the choice of tool belong to the cached prefix, and so stay as they are.
    """
    thinking = body.get("thinking")
    budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
    one_token = {"max_tokens": 1, "stream": False}
    if isinstance(budget, int):  # the limit may have to exceed it, so the stream is left early
        return [one_token, {"max_tokens": budget + 1, "stream": True}]
    return [{"max_tokens": 0, "stream": False}, one_token]


def has_read(usage: Usage, tokens: int) -> bool:
    """Returns whether a request found a cache of that many tokens."""
    return usage.cached >= _SHARE_OF_A_HIT * tokens


def _kind_of_codex_request(request: ClientRequest) -> object:
    return request.codex_metadata.get("request_kind", "turn")


def _marks_in(holder: JSON) -> list[JSON]:
    """Returns the cache breakpoints of an object, and of the blocks of its content."""
    blocks = [*objects_in(holder.get("content")), holder]
    return objects_in([block.get("cache_control") for block in blocks])


def _seconds_of(mark: JSON) -> int:
    return _HOUR_SECONDS if mark.get("ttl") == "1h" else _LIFETIME_SECONDS
