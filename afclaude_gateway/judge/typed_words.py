"""Which parts of Claude Code's history the judge may read: the user's own words, and calls. Pure.

Claude Code puts much else into user messages, and a web page or a repository can write any of it.
This is how each kind is known:

- Files, reports and the output of commands and hooks are inside a tag, or open with fixed words.
- The text of a slash command follows its name, and that of a skill follows the result of its call.
- A prompt that the model or a repository scheduled looks typed. The call that scheduled it may be
  in the history, and the first request of its turn is marked.
- All the messages of a subagent were written by the model that started it.
"""

from __future__ import annotations

import math
import re
from collections import Counter

from afclaude_translation.jsonutil import JSON, get_objects, get_parts, get_string
from afclaude_translation.messages.reply import ToolCall
from afclaude_translation.model import ClientRequest

from ..sessions.kinds import ASKS_FOR_SUMMARY
from ..sessions.session import Session
from ..sessions.signs import SUMMARY
from ..system.tables import remember

# The client's tags have a hyphen or an underscore. These few hold what the user typed.
_TAG = r"(?!(?:bash-input|command-(?:name|message|args))>)[a-z]+[-_][\w-]+"
_OPENING_TAG = re.compile(rf"<({_TAG})(?=[\s>])")
_CLOSING_TAG = re.compile(rf"</({_TAG})(?![\w-])[^<>]{{0,100}}>")
_REMINDER_TAG = "system-reminder"
_PASTE = re.compile(r'<pasted_content( id="\w+")>')  # its text cannot know the id
_COMMAND = "<command-name>"  # the next block is the command's file, or its output
_MCP_PROMPT = "<command-name>/mcp__"  # which may have any number of blocks
_PLAN = "Implement the following plan:"  # the model's, after the user chose to clear the context
_TYPED_IN_MID_TURN = "The user sent a "
_WRITTEN_BY_CLIENT = re.compile(
    rf"Base directory for this skill|{ASKS_FOR_SUMMARY}|\[SUGGESTION MODE|Tool loaded\.$"
    r"|\S+ hook (feedback|success|blocking error|additional context|stopped continuation)"
    r"|(Result of calling|Called) the \S+ tool|Another Claude session sent"
    rf"|(?!{_TYPED_IN_MID_TURN}).{{0,80}} while you were working:"
)
_LOADS_TEXT = ("Skill", "SlashCommand")
_SCHEDULES_PROMPT = ("CronCreate", "ScheduleWakeup")
_SCHEDULED_TURN = "cc_workload=cron"  # in the first block of the system prompt
_MAX_PASTE_LENGTH = 8000  # in characters, like the next
_MAX_REMEMBERED_LENGTH = 200_000  # for one session
_MAX_SESSIONS = 64
_MAX_SCHEDULED = 1000


class Pasted(str):
    """Text that the user pasted. It may state the task, but others may have written it."""


class _Typed:
    """What one request of a session cannot tell."""

    def __init__(self) -> None:
        self.words: list[str] = []  # as of the main thread's last request
        self._summary = hash("")  # that of the last compaction
        self._summarized_words: list[str] = []
        # By the hash of a scheduled prompt: how often the history had that text before. Those
        # were typed, and stay, or the model could remove a limit by scheduling its words.
        self._times_typed: dict[int, int] = {}

    def forget_words(self) -> None:
        """Frees the memory that the words take."""
        self.words = []
        self._summarized_words = []

    def read(self, request: ClientRequest) -> list[str | ToolCall]:
        """Returns the history of a request of the main thread."""
        messages = get_objects(request.body, "messages")
        summary = _summary_in(messages)
        if summary and hash(summary) != self._summary:
            self._summary = hash(summary)
            self._summarized_words = self.words
            self._times_typed = dict.fromkeys(self._times_typed, 0)
        history = _read_history(messages)
        for prompt in _scheduled_start_of_turn(request):
            self._note_scheduled(prompt, history.count(prompt) - 1)
        history = self._without_scheduled(history)
        if summary:
            present = set(_words_in(history))
            history[:0] = [each for each in self._summarized_words if each not in present]
        self.words = _newest(_words_in(history))
        return history

    def _without_scheduled(self, history: list[str | ToolCall]) -> list[str | ToolCall]:
        times_seen: Counter[str] = Counter()
        kept = []
        for entry in history:
            if isinstance(entry, str):
                times_seen[entry] += 1
                if times_seen[entry] > self._times_typed.get(hash(entry), math.inf):
                    continue
            elif entry.name in _SCHEDULES_PROMPT and entry.input:
                for prompt in _typed_parts(str(entry.input.get("prompt"))):
                    self._note_scheduled(prompt, times_seen[prompt])
            kept.append(entry)
        return kept

    def _note_scheduled(self, prompt: str, times_before: int) -> None:
        times = min(times_before, self._times_typed.get(hash(prompt), times_before))
        remember(self._times_typed, hash(prompt), times, _MAX_SCHEDULED)


class TypedWords:
    """Keeps on each session what its user typed, for its subagents and for after a compaction."""

    def __init__(self) -> None:
        self._holders: list[_Typed] = []  # of the sessions that have words, the latest last

    def history_of(self, request: ClientRequest, session: Session) -> list[str | ToolCall]:
        """Returns the user's words and the earlier calls, in order."""
        typed = session.facts_of(_Typed)
        if request.agent:
            history = _read_history(get_objects(request.body, "messages"))
            return [*typed.words, *(each for each in history if isinstance(each, ToolCall))]
        if session.id:
            self._make_room(typed)
        return typed.read(request)

    def _make_room(self, newest: _Typed) -> None:
        self._holders = [*(each for each in self._holders if each is not newest), newest]
        if len(self._holders) > _MAX_SESSIONS:
            self._holders.pop(0).forget_words()


def _words_in(history: list[str | ToolCall]) -> list[str]:
    return [each for each in history if isinstance(each, str)]


def _newest(texts: list[str]) -> list[str]:
    room = _MAX_REMEMBERED_LENGTH
    newest = []
    for text in reversed(texts):
        room -= len(text)
        if room < 0:
            break
        newest.append(text)
    return newest[::-1]


def _summary_in(messages: list[JSON]) -> str:
    texts = [text for each in messages if each.get("role") == "user" for text in _texts_in(each)]
    return "".join(text for text in texts if SUMMARY in text)


def _scheduled_start_of_turn(request: ClientRequest) -> list[str]:
    """Returns the prompt of a request that is the first of a scheduled turn."""
    if not any(_SCHEDULED_TURN in text for text in _texts_in(request.body, "system")[:1]):
        return []
    messages = get_objects(request.body, "messages")
    start = len(messages)
    while start and messages[start - 1].get("role") != "assistant":
        start -= 1
    if any(_blocks_in(message, "tool_result") for message in messages[start:]):
        return []
    return _words_in(_read_history(messages[start:]))


def _read_history(messages: list[JSON]) -> list[str | ToolCall]:
    history: list[str | ToolCall] = []
    calls: list[ToolCall] = []
    unanswered: list[JSON] = []  # the user messages since those calls
    for message in messages:
        if message.get("role") == "user":
            unanswered.append(message)
        elif message.get("role") == "assistant":
            history += _read_user_turn(unanswered, calls)
            calls = list(map(ToolCall.of, _blocks_in(message, "tool_use")))
            history += calls
            unanswered = []
    return history + _read_user_turn(unanswered, calls)


def _read_user_turn(messages: list[JSON], calls: list[ToolCall]) -> list[str | ToolCall]:
    """Returns what may be read of the user messages that follow some calls."""
    texts = [text for message in messages for text in _texts_in(message)]
    if skills := _count_loaded_skills(messages, calls):
        texts = [text for text in texts[skills:] if text.startswith(_TYPED_IN_MID_TURN)]
    history: list[str | ToolCall] = []
    follows_command = False
    for text in texts:
        if follows_command:
            follows_command = False
        elif text.lstrip().startswith(_PLAN):
            history.append(ToolCall("", "ExitPlanMode", {"plan": text}))
        else:
            parts = _typed_parts(text)
            history += parts
            if any(_MCP_PROMPT in part for part in parts):
                break
            follows_command = any(_COMMAND in part for part in parts)
    return history


def _count_loaded_skills(messages: list[JSON], calls: list[ToolCall]) -> int:
    results = [block for message in messages for block in _blocks_in(message, "tool_result")]
    failed = {get_string(each, "tool_use_id") for each in results if each.get("is_error")}
    return sum(call.name in _LOADS_TEXT and call.id not in failed for call in calls)


def _blocks_in(holder: JSON, kind: str, key: str = "content") -> list[JSON]:
    return [block for block in get_parts(holder, key) if block.get("type") == kind]


def _texts_in(holder: JSON, key: str = "content") -> list[str]:
    return [get_string(block, "text") for block in _blocks_in(holder, "text", key)]


def _typed_parts(text: str) -> list[str]:
    """Returns what the user typed and pasted of one block's text."""
    if SUMMARY in text or _WRITTEN_BY_CLIENT.match(text.lstrip()):
        return []
    closings = list(_CLOSING_TAG.finditer(text))
    client_tags = {_REMINDER_TAG, *(each[1] for each in closings)}  # a person leaves "<a-b>" open
    parts: list[str] = []
    position = 0
    for opening in _OPENING_TAG.finditer(text):
        if opening.start() < position or opening[1] not in client_tags:
            continue
        parts.append(text[position : opening.start()].strip())
        paste = _PASTE.match(text, opening.start())
        closing_tag = f"</pasted_content{paste[1]}>" if paste else ""
        if paste and (end := text.find(closing_tag, paste.end())) >= 0:
            parts.append(Pasted(_shorten(text[paste.end() : end].strip())))
            position = end + len(closing_tag)
        elif closings and closings[-1].start() > opening.start():
            position = closings[-1].end()  # the last, since a file's text may close a tag itself
        else:
            position = len(text)
    parts.append(text[position:].strip())
    return [part for part in parts if part and not _WRITTEN_BY_CLIENT.match(part)]


def _shorten(paste: str) -> str:
    half = _MAX_PASTE_LENGTH // 2
    return paste if len(paste) <= _MAX_PASTE_LENGTH else f"{paste[:half]} [...] {paste[-half:]}"
