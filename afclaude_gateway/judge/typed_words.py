"""Remembers what the user of each session has said, in memory only.

A subagent's requests hold none of it, and a compaction removes it. So every turn is read, in any
permission mode. Where the words have been lost all the same, as in a restart:

- The summary of a compaction stands in for those before it. It can only set limits.
- A subagent gets no pass until the session's next turn has brought them back.
"""

from __future__ import annotations

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import MalformedJSONError, digest, get_objects
from afclaude_translation.messages import threads
from afclaude_translation.model import ClientRequest

from ..sessions import session_files, signs
from ..sessions.kinds import Kind
from ..sessions.session import Session
from ..system import files
from . import history
from .history import Entry
from .scheduled_prompts import ScheduledPrompts
from .words import Words

_MAX_SESSIONS = 1000
_MAX_CARRIED_LENGTH = 200_000  # in characters, so that a compaction makes room for the judge too


class _Memory:
    """The words of one session."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Frees the memory that the words take."""
        self.turn: int | None = None  # the number of the last one that was read
        self.recent: list[Words] = []  # those that its history had
        self.summary = ""  # a hash of the summary among them
        self.carried: list[Words] = []  # those from before that summary
        self.needs_summary = True  # they are not all there
        self.is_compacting = False  # a summary was asked for, and has not come back yet
        self.length = 0

    def completed(self, entries: list[Entry]) -> list[Entry]:
        """Returns a history with the words that its summary has replaced, if they are known."""
        if _summary_in(entries) != self.summary:
            return entries
        if not self.needs_summary:
            entries = [entry for entry in entries if not _is_summary(entry)]
        return [*self.carried, *entries]

    def note_summary(self, summary: str, has_every_turn: bool) -> None:
        """Sets aside the words that a new summary replaces."""
        words = history.only_words(self.completed([*self.recent])) if summary else []
        self.carried = _without_longest(words)
        self.needs_summary = not has_every_turn or self.carried != words
        if self.needs_summary:  # what is missing may have taken a permission back
            self.carried = [each.as_limit() for each in self.carried]
        self.summary = summary
        self.is_compacting = False
        self.recent = []


class TypedWords:
    """Keeps the words on their sessions, and bounds what they take together."""

    def __init__(self) -> None:
        self._holders: list[_Memory] = []  # the latest last

    def note(self, request: ClientRequest, session: Session, kind: Kind) -> None:
        """Remembers the words in a request, if it has the main thread's whole history."""
        is_main_thread = kind in (Kind.TURN, Kind.COMPACTION) and not request.agent
        if not is_main_thread or threads.is_used(request.body):
            return
        try:
            entries = history.read(get_objects(request.body, "messages"))
        except MalformedJSONError:  # the request is about to be refused
            return
        memory = session.facts_of(_Memory)
        turn = session.stored["turns"]
        # Another gateway may have served the session meanwhile.
        has_every_turn = memory.turn == (turn - 1 if kind is Kind.TURN else turn)
        scheduled = ScheduledPrompts(session.stored["scheduled"] or _inherited(request, session))
        summary = _summary_in(entries)
        if kind is Kind.COMPACTION and not summary:  # its start may have been cut off
            summary = memory.summary
        if summary != memory.summary:
            # On a full disk the count misses those turns, so the compaction must be seen too.
            memory.note_summary(summary, has_every_turn and memory.is_compacting)
            if has_every_turn:
                scheduled.note_compaction()
        if kind is Kind.TURN:
            scheduled.note_turn(request.body, entries, memory.recent)
        words = history.only_words(history.with_answered_prose(scheduled.remove_from(entries)))
        if scheduled.times_typed != session.stored["scheduled"]:
            session.edit()["scheduled"] = scheduled.times_typed
        if scheduled.times_typed:
            session_files.note_scheduling(
                files.home_folder(), signs.opening_of(request), session.id
            )

        if kind is Kind.COMPACTION:  # it may lack either end of the history
            memory.is_compacting = True
            known = set(memory.recent)
            words = memory.recent + [each for each in words if each not in known]
        memory.recent = words
        memory.turn = turn
        memory.length = _length_of(memory.carried) + _length_of(words)
        if session.id:
            self._make_room(memory)

    def _make_room(self, newest: _Memory) -> None:
        self._holders = [*(each for each in self._holders if each is not newest), newest]
        length = sum(each.length for each in self._holders)
        while len(self._holders) > _MAX_SESSIONS or length > limits.TYPED_CHARACTERS:
            oldest = self._holders.pop(0)
            length -= oldest.length
            oldest.forget()


def _inherited(request: ClientRequest, session: Session) -> dict[str, int]:
    """A fork has the history of another session, and so its scheduled prompts."""
    if session.stored["turns"] > 1 or not signs.has_history(request):
        return {}
    return session_files.scheduled_after(files.home_folder(), signs.opening_of(request))


def history_of(request: ClientRequest, session: Session, kind: Kind) -> list[Entry]:
    """Returns what the judge reads of a request's past, or raises GatewayError."""
    messages = get_objects(request.body, "messages")
    if request.agent or kind is Kind.SUBAGENT:
        return [*words_of(session), *history.of_subagent(messages)]
    entries = ScheduledPrompts(session.stored["scheduled"]).remove_from(history.read(messages))
    return session.facts_of(_Memory).completed(history.with_answered_prose(entries))


def words_of(session: Session) -> list[Entry]:
    """Returns all that a session's user has said, or raises GatewayError."""
    memory = session.facts_of(_Memory)
    if memory.turn != session.stored["turns"]:
        raise GatewayError(
            "It does not know what the user has typed in this session, as after a restart.",
            "The next turn of the main conversation brings that back.",
        )
    return memory.completed([*memory.recent])


def _is_summary(entry: Entry) -> bool:
    return isinstance(entry, Words) and entry.source == "summary"


def _summary_in(entries: list[Entry]) -> str:
    summaries = [entry.text for entry in history.only_words(entries) if _is_summary(entry)]
    return digest(summaries, 16) if summaries else ""


def _length_of(words: list[Words]) -> int:
    return sum(len(each.text) for each in words)


def _without_longest(words: list[Words]) -> list[Words]:
    """A pasted log goes first. Most limits are short."""
    excess = _length_of(words) - _MAX_CARRIED_LENGTH
    left_out = set()
    for each in sorted(words, key=lambda each: len(each.text), reverse=True):
        if excess > 0:
            left_out.add(each)
            excess -= len(each.text)
    return [each for each in words if each not in left_out]
