"""Which parts of Claude Code's history the judge may read: the user's own words, and calls. Pure.

Claude Code puts much else into user messages: files, the output of commands and hooks, skills,
summaries, and a subagent's task. A web page or a repository can write any of those.
"""

from __future__ import annotations

import re

from afclaude_translation.jsonutil import JSON, get_objects, get_parts, get_string
from afclaude_translation.model import ClientRequest

from ..system.tables import remember
from .streamed_reply import ToolCall

# The client's tags have a hyphen or an underscore. These few hold what the user typed.
_TAG = r"(?!(?:bash-input|command-(?:name|message|args))>)[a-z]+[-_][\w-]+"
_OPENING_TAG = re.compile(rf"<{_TAG}(?=[\s>])")
_CLOSING_TAG = re.compile(rf"</{_TAG}[^<>]{{0,100}}>")
_COMMAND = "<command-name>"  # the next block is the command's file, or its output
_SUMMARY = "This session is being continued"
_WRITTEN_BY_CLIENT = re.compile(
    r"Base directory for this skill|CRITICAL: Respond with TEXT|\S+ hook "
    r"|(Result of calling|Called) the \S+ tool"
)
_LOADS_TEXT = ("Skill", "SlashCommand")  # the text comes beside their result
_MAX_SESSIONS = 64
_MAX_REMEMBERED_LENGTH = 200_000  # in characters, for one session


class TypedWords:
    """Remembers what each session's user typed, for its subagents and for after a compaction."""

    def __init__(self) -> None:
        self._by_session: dict[str, list[str]] = {}

    def history_of(self, request: ClientRequest) -> list[str | ToolCall]:
        """Returns the user's words and the earlier calls, in order."""
        messages = get_objects(request.body, "messages")
        history = _read_history(messages)
        remembered = self._by_session.get(request.session, [])
        if request.agent:  # its messages were written by the model that started it
            return [*remembered, *(each for each in history if isinstance(each, ToolCall))]
        if any(_SUMMARY in text for text in _texts_in(messages[0])):
            present = {each for each in history if isinstance(each, str)}
            history = [*(each for each in remembered if each not in present), *history]
        typed = [each for each in history if isinstance(each, str)]
        if request.session:
            remember(self._by_session, request.session, _newest(typed), _MAX_SESSIONS)
        return history


def _newest(texts: list[str]) -> list[str]:
    room = _MAX_REMEMBERED_LENGTH
    newest = []
    for text in reversed(texts):
        room -= len(text)
        if room < 0:
            break
        newest.append(text)
    return newest[::-1]


def _read_history(messages: list[JSON]) -> list[str | ToolCall]:
    history: list[str | ToolCall] = []
    calls: list[ToolCall] = []
    follows_command = False
    for message in messages:
        if message.get("role") == "assistant":
            blocks = get_parts(message, "content")
            calls = [ToolCall.of(block) for block in blocks if block.get("type") == "tool_use"]
            history += calls
            follows_command = False
        elif message.get("role") == "user" and not any(each.name in _LOADS_TEXT for each in calls):
            for text in _texts_in(message):
                typed = "" if follows_command else _typed_part(text)
                follows_command = _COMMAND in typed
                history += [typed] if typed else []
    return history


def _texts_in(message: JSON) -> list[str]:
    blocks = get_parts(message, "content")
    return [get_string(block, "text") for block in blocks if block.get("type") == "text"]


def _typed_part(text: str) -> str:
    """Removes all from the first tag to the last, since a file's text may close a tag itself."""
    if _SUMMARY in text:
        return ""
    if opening := _OPENING_TAG.search(text):
        closings = list(_CLOSING_TAG.finditer(text, opening.end()))
        text = text[: opening.start()] + (text[closings[-1].end() :] if closings else "")
    text = text.strip()
    return "" if _WRITTEN_BY_CLIENT.match(text) else text
