"""Tells who wrote each part of a text in one of Claude Code's user messages. Pure.

Claude Code puts much there that nobody typed, and a web page or a repository can write any of it.

- What is known to be the client's is dropped. It is inside one of the client's own tags, or opens
  with fixed words.
- What may be the user's or somebody else's is kept, but can only set a limit. So a tag that is
  missing from the list below neither permits anything nor hides a limit.
"""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from ..sessions.kinds import ASKS_FOR_SUMMARY
from ..sessions.signs import SUMMARY

# The judge's instructions explain each. Only "user" and "answer" can permit something.
Source = Literal["user", "answer", "pasted", "quoted", "summary", "agent_said", "agent_asked"]

_CLIENTS_TAGS = """
    system-reminder task-notification bash-stdout bash-stderr bash-exit-code local-command-stdout
    local-command-stderr local-command-caveat ide_selection ide_opened_file new-diagnostics
    mcp-resource agent-message cross-session-message teammate-message webhook-payload
    user-prompt-submit-hook
""".split()
_TAGS_AROUND_TYPED_WORDS = ("bash-input", "command-name", "command-message", "command-args")
_NAME = r"([^\W\d][\w:.-]{0,100})"
_OPENING_TAG = re.compile(rf"<{_NAME}(?=[\s>])")
_CLOSING_TAG = re.compile(rf"</{_NAME}(?:\s[^<>]{{0,100}})?>")
# The pasted text cannot know the id.
_PASTE = re.compile(r'<pasted_content( id="\w+")>(.*?)</pasted_content\1>', re.DOTALL)

# How the client brings in what the user types while the agent works.
REFUSED = "[Tool call refused by user]"
INTERJECTIONS = ("The user sent a ", "The user sent their ", REFUSED)
_WRITTEN_BY_CLIENT = re.compile(
    rf"Base directory for this skill:|{ASKS_FOR_SUMMARY}|\[SUGGESTION MODE|Tool loaded\.$"
    r"|\[Request interrupted by user[ a-z]*\]$"
    r"|[A-Z]\S+ hook feedback:\n"
    r"|Result of calling the \S+ tool:|Called the \S+ tool with the following input:"
    r"|(Another Claude session|A peer session|The coordinator) sent a message"
    r"( while you were working)?:(\n|$)"
)
_MAY_BE_ANOTHERS = re.compile(
    r"Implement the following plan:"  # the model's, after the user chose to clear the context
    r"|[A-Z]\S+ hook (feedback:|success:|additional context:|stopped continuation:|blocking error)"
    r"|(Another Claude session|A peer session|The coordinator) sent a message"
    r"|(?!The user sent ).{0,80} while you were working[:,]"
    rf"|<({'|'.join(_CLIENTS_TAGS)})[\s>]"  # never closed, so it was cut off or typed
)


class Words(NamedTuple):
    """A text that the judge reads, and where it comes from."""

    source: Source
    text: str

    def as_limit(self) -> Words:
        """Returns the same text with no power to permit anything."""
        if self.source in ("user", "answer"):
            return Words("quoted", self.text)
        return self


def words_in(text: str) -> list[Words]:
    """Returns the parts of one block's text, without those that the client wrote."""
    text = text.strip()
    parts = [Words(source, part.strip()) for source, part in _split_at_tags(text) if part.strip()]
    opening = parts[0].text if parts and parts[0].source == "user" else ""
    if _WRITTEN_BY_CLIENT.match(opening):
        return []
    if opening.startswith(SUMMARY):
        return [Words("summary", text)]
    may_be_summary = any(SUMMARY in part.text for part in parts if part.source == "user")
    if may_be_summary or _MAY_BE_ANOTHERS.match(opening):
        return [part.as_limit() for part in parts]
    return parts


def _split_at_tags(text: str) -> list[Words]:
    # An element ends at the last closing tag of its name, since a file's text may hold one too.
    ends = {closing[1]: closing.end() for closing in _CLOSING_TAG.finditer(text)}
    parts: list[Words] = []
    position = 0
    is_at_start = True  # nothing but the client's elements has come yet
    for opening in _OPENING_TAG.finditer(text):
        name, start = opening[1], opening.start()
        end = ends.get(name, 0)
        if name in _TAGS_AROUND_TYPED_WORDS or end <= max(start, position):
            continue  # a person leaves "<div>" open
        if start < position and parts[-1].source == "pasted":
            continue  # the end of a paste is certain
        before = text[position:start]
        parts.append(Words("user", before))
        is_at_start = is_at_start and name in _CLIENTS_TAGS and not before.strip()
        if start < position:  # it began inside the last one, which may only seem to have ended
            parts.append(Words("quoted", text[position:end]))
        elif paste := _PASTE.match(text, start):
            parts.append(Words("pasted", paste[2]))
            end = paste.end()
        elif not is_at_start and not _is_clients_line(name, text[start - 1 : end]):
            parts.append(Words("quoted", text[start:end]))
        position = end
    return [*parts, Words("user", text[position:])]


def _is_clients_line(name: str, element: str) -> bool:
    """After typed words, only one plain element at the start of a line is taken as the client's."""
    return name in _CLIENTS_TAGS and element.startswith("\n") and element.count(f"</{name}") == 1
