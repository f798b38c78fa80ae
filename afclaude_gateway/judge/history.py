"""Which parts of Claude Code's messages the judge may read, and in what order. Pure.

It reads the calls, what the user typed, and what they answered in a dialog. Since "yes" means
nothing alone, it also reads the question, or the end of the prose that a typed reply follows.
Of other results it reads only the user's reason for refusing a call. These look typed, and are not:

- The text of a slash command, which follows its name, and that of a skill, which follows its call.
- A prompt that the model or a repository scheduled. See `scheduled_prompts.py`.
"""

from __future__ import annotations

import re
from typing import Union

from afclaude_translation.jsonutil import JSON, get_parts, get_string, objects_in
from afclaude_translation.messages.reply import ToolCall

from .words import INTERJECTIONS, REFUSED, Words, words_in

Entry = Union[Words, ToolCall]

_COMMAND = ("<command-name>", "<command-message>")  # the next block is its file, or its output
_MCP_PROMPT = "<command-name>/mcp__"  # which may have any number of blocks
_LOADS_TEXT = ("Skill", "SlashCommand")
_DIALOG = "AskUserQuestion"
_FILLED_IN_BY_DIALOG = {"answers", "annotations"}
_REFUSAL = re.compile(
    r"(?:The user doesn't want to proceed|Permission for this tool use was denied)"
    r"[^\n]* user said:\n(.+)",
    re.DOTALL,
)
_PROSE_LENGTH = 1000  # in characters


def read(messages: list[JSON]) -> list[Entry]:
    """Returns the entries of some messages. Pass them through `with_answered_prose` last."""
    history: list[Entry] = []
    calls: list[ToolCall] = []
    unanswered: list[JSON] = []  # the user messages since those calls
    for message in messages:
        if message.get("role") == "user":
            unanswered.append(message)
        elif message.get("role") == "assistant":
            if unanswered:
                history += _read_user_turn(unanswered, calls)
                calls, unanswered = [], []
            new_calls = list(map(ToolCall.of, blocks_in([message], "tool_use")))
            calls += new_calls
            history += new_calls
            prose = "\n".join(_texts_in([message])).strip()
            if prose and not calls:  # beside a call, it was not what the user was replying to
                history.append(Words("agent_said", prose[-_PROSE_LENGTH:]))
    return history + _read_user_turn(unanswered, calls)


def with_answered_prose(history: list[Entry]) -> list[Entry]:
    """Returns a history without the agent's prose to which the user typed no reply."""
    kept: list[Entry] = []
    is_answered = False
    for entry in reversed(history):
        is_prose = isinstance(entry, Words) and entry.source == "agent_said"
        if is_answered or not is_prose:
            kept.append(entry)
        if is_prose or isinstance(entry, ToolCall):
            is_answered = False
        elif entry.source == "user":
            is_answered = True
    return kept[::-1]


def of_subagent(messages: list[JSON]) -> list[Entry]:
    """The model that started a subagent writes its messages, but the user can break in."""
    history: list[Entry] = []
    for message in messages:
        if message.get("role") == "assistant":
            history += map(ToolCall.of, blocks_in([message], "tool_use"))
        elif message.get("role") == "user":
            history += _reasons_for_refusing([message])
            texts = _texts_in([message])
            history += [Words("quoted", text) for text in texts if text.startswith(INTERJECTIONS)]
    return history


def only_words(history: list[Entry]) -> list[Words]:
    """Returns a history without its calls."""
    return [entry for entry in history if isinstance(entry, Words)]


def blocks_in(messages: list[JSON], kind: str) -> list[JSON]:
    """Returns the messages' blocks of one type."""
    blocks = [block for message in messages for block in get_parts(message, "content")]
    return [block for block in blocks if block.get("type") == kind]


def _texts_in(messages: list[JSON]) -> list[str]:
    return [get_string(block, "text") for block in blocks_in(messages, "text")]


def _read_user_turn(messages: list[JSON], calls: list[ToolCall]) -> list[Entry]:
    """Returns what may be read of the user messages that follow some calls."""
    history: list[Entry] = []
    skills = 0
    for result in blocks_in(messages, "tool_result"):
        matching = [call for call in calls if call.id == result.get("tool_use_id")]
        names = [call.name for call in matching]
        if names == [_DIALOG]:  # with a shared id, it could be another tool's result
            history += _read_dialog(matching[0], result)
        elif not result.get("is_error") and any(name in _LOADS_TEXT for name in names):
            skills += 1
    return [*history, *_reasons_for_refusing(messages), *_read_texts(_texts_in(messages), skills)]


def _reasons_for_refusing(messages: list[JSON]) -> list[Words]:
    """A server's tool could imitate these. The main thread has them as a text of their own too."""
    texts = _texts_in(messages)
    reasons = []
    for result in blocks_in(messages, "tool_result"):
        refusal = _REFUSAL.match("\n".join(_texts_in([result]))) if result.get("is_error") else None
        if refusal and f"{REFUSED} {refusal[1].strip()}" not in map(str.strip, texts):
            reasons.append(Words("quoted", refusal[1]))
    return reasons


def _read_texts(texts: list[str], skills: int) -> list[Words]:
    found: list[Words] = []
    loaded_blocks = skills  # that are still to come
    may_be_loaded = skills > 0  # a skill or a server's prompt may take more blocks than one
    for text in texts:
        if loaded_blocks:
            loaded_blocks -= 1
            if text.startswith(INTERJECTIONS):  # then nothing was loaded, or it imitates the user
                found.append(Words("quoted", text))
            continue
        parts = words_in(text)
        if may_be_loaded:
            found += [part.as_limit() for part in parts]
            continue
        found += parts
        if parts and parts[0].text.startswith(_COMMAND):
            loaded_blocks = 1
            may_be_loaded = _MCP_PROMPT in parts[0].text
    return found


def _read_dialog(call: ToolCall, result: JSON) -> list[Words]:
    """The result quotes each question, as in `"Delete it?"="No"`. Those words are the agent's."""
    text = "\n".join(_texts_in([result]))
    given = call.input or {}
    questions = [str(each.get("question")) for each in objects_in(given.get("questions"))]
    if not questions or result.get("is_error") or _FILLED_IN_BY_DIALOG & given.keys():
        return [Words("quoted", text)]
    longest_first = sorted(questions, key=len, reverse=True)  # one may imitate another's answer
    _, *pairs = re.split(f'"({"|".join(map(re.escape, longest_first))})"=', text)
    found = []
    for question, answer in zip(pairs[::2], pairs[1::2]):
        found += [Words("agent_asked", question), Words("answer", answer.strip(", "))]
    return found or [Words("quoted", text)]
