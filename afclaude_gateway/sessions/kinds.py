"""Tells what part a request plays in its session. Pure."""

from __future__ import annotations

import enum
import re
from typing import NamedTuple

from afclaude_translation.jsonutil import JSON, objects_in
from afclaude_translation.model import ClientRequest

from .folders import texts_in

HINT_HEADER = "x-claude-code-request-class"  # sent where afclaude has set Claude Code up
ASKS_FOR_SUMMARY = "CRITICAL: Respond with TEXT"  # how Claude Code begins to compact
_OWN_CHECK = "You are a security monitor"  # and how it begins to check a call in auto mode
_INTERACTIVE_CLAUDE_CODE = re.compile(r"claude-cli/\S+ \(\w+, (cli|claude-vscode|claude-desktop)\b")
_SCRIPTED_CODEX = re.compile("exec|sdk|mcp")


class Kind(enum.Enum):
    """A client splits one conversation into requests of these kinds."""

    TURN = enum.auto()  # of the main thread; also any request that has no session
    SIDE_CALL = enum.auto()  # for a title, a web search, a side question and the like
    SUBAGENT = enum.auto()
    COMPACTION = enum.auto()  # for the summary that will replace the history
    OWN = enum.auto()  # the gateway's: a probe, a search, a verdict or a refresh


_HINTED_KINDS = {"main": Kind.TURN, "subagent": Kind.SUBAGENT, "compaction": Kind.COMPACTION}
_CODEX_KINDS = {"turn": Kind.TURN, "compaction": Kind.COMPACTION}


class Outline(NamedTuple):
    """What tells a conversation from a side call that has no tools either. It holds no content."""

    system: int
    size: int

    @classmethod
    def of(cls, request: ClientRequest) -> Outline:
        """Returns a request's outline."""
        texts = texts_in(request.body.get("system"))
        return cls(hash(tuple(texts)), len(request.raw))


def kind_of(request: ClientRequest, last_turn: Outline | None) -> Kind:
    """Returns the kind of a client's request. `last_turn` is that of its session."""
    if not request.session:
        return Kind.TURN
    if not request.is_main_thread or "x-openai-subagent" in request.headers:
        return Kind.SUBAGENT
    if hint := request.headers.get(HINT_HEADER):
        is_count = request.dialect == "count_tokens"
        return Kind.SIDE_CALL if is_count else _HINTED_KINDS.get(hint, Kind.SIDE_CALL)
    if request.dialect == "responses":
        stated = str(request.codex_metadata.get("request_kind", "turn"))
        return _CODEX_KINDS.get(stated, Kind.SIDE_CALL)
    if _is_compaction(request):
        return Kind.COMPACTION
    return Kind.SIDE_CALL if _is_side_call(request, last_turn) else Kind.TURN


def is_interactive(request: ClientRequest) -> bool:
    """Returns whether a request is from a client that a person sits at."""
    headers = request.headers
    if request.dialect == "messages":
        has_person = _INTERACTIVE_CLAUDE_CODE.match(headers.get("user-agent", "")) is not None
    else:
        originator = headers.get("originator", "codex").lower()
        is_codex = originator.startswith("codex") and "thread-id" in headers
        has_person = is_codex and not _SCRIPTED_CODEX.search(originator)
    return has_person


def is_own_check(request: ClientRequest) -> bool:
    """Returns whether Claude Code checks a call itself, in auto mode."""
    if request.dialect != "messages" or request.body.get("tools"):
        return False
    if "x-claude-code-session-id" not in request.headers:
        return False
    return any(text.startswith(_OWN_CHECK) for text in texts_in(request.body.get("system")))


def cache_marks_in(holder: JSON) -> list[JSON]:
    """Returns the cache breakpoints of an object, and of the blocks of its content."""
    blocks = [*objects_in(holder.get("content")), holder]
    return objects_in([block.get("cache_control") for block in blocks])


def _is_compaction(request: ClientRequest) -> bool:
    for message in reversed(objects_in(request.body.get("messages"))):
        if message.get("role") == "user":
            texts = texts_in(message.get("content"))
            return any(text.startswith(ASKS_FOR_SUMMARY) for text in texts)
    return False


def _is_side_call(request: ClientRequest, last_turn: Outline | None) -> bool:
    if request.dialect == "count_tokens" or is_own_check(request):
        return True
    messages = objects_in(request.body.get("messages"))
    follows_answer = len(messages) > 1 and messages[-2].get("role") == "assistant"
    # A side question, a suggestion or a recap caches only the history that it borrows.
    if follows_answer and cache_marks_in(messages[-2]) and not cache_marks_in(messages[-1]):
        return True
    if tools := objects_in(request.body.get("tools")):
        return not any("input_schema" in tool for tool in tools)  # a web search
    if len(messages) == 1 and request.body.get("thinking") in (None, {"type": "disabled"}):
        return True
    outline = Outline.of(request)
    return bool(last_turn and outline.system != last_turn.system and outline.size < last_turn.size)
