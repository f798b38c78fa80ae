"""The histories of recent responses, for clients that send only `previous_response_id`.

A history is a chain of items, each linked to the one before it, and a turn names its last link.
Turns that begin alike share those links. So each item is stored once, whether a client names the
response before, or sends everything again.

Turns with the same opening form a conversation. Past its own limit, a conversation loses its oldest
turns. Only past the limit for all does another one go: the one that has been unused the longest.
A history is found by its response's id alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from . import limits

_OVERHEAD_BYTES = 300  # of a link, a turn or a conversation


class _Link:
    """One item of a history."""

    __slots__ = ("before", "item", "total_bytes", "users")

    def __init__(self, before: _Link | None, item: bytes) -> None:
        self.before = before
        self.item = item
        self.total_bytes: int = _size_of([item]) + (before.total_bytes if before else 0)
        self.users = 0  # the links that follow it, and the turns that end with it


class Turn(NamedTuple):
    """A response that can be followed."""

    conversation: str
    model: str  # as the client named it
    is_held: bool  # the resource that made it has it too
    last: _Link | None = None

    @property
    def items(self) -> list[bytes]:
        """Everything up to the end of the response, each item as JSON."""
        found = []
        link = self.last
        while link:
            found.append(link.item)
            link = link.before
        return found[::-1]


class _Conversation:
    """The turns with one opening, and their links."""

    def __init__(self) -> None:
        self.turns: dict[str, Turn] = {}  # the least recently used first
        self.size = _OVERHEAD_BYTES
        self._links: dict[tuple[_Link | None, bytes], _Link] = {}

    def add(self, response_id: str, turn: Turn, items: Sequence[bytes]) -> None:
        """Adds a turn whose history goes on from `turn.last` with these items."""
        last = turn.last
        for item in items:
            last = self._link(last, item)
        if last:
            last.users += 1
        self.turns[response_id] = turn._replace(last=last)
        self.size += _OVERHEAD_BYTES

    def remove(self, response_id: str) -> None:
        """Removes a turn, and the links that no other needs."""
        link = self.turns.pop(response_id).last
        self.size -= _OVERHEAD_BYTES
        while link:
            link.users -= 1
            if link.users:
                return
            del self._links[link.before, link.item]
            self.size -= _size_of([link.item])
            link = link.before

    def _link(self, before: _Link | None, item: bytes) -> _Link:
        if (before, item) not in self._links:
            self._links[before, item] = _Link(before, item)
            self.size += _size_of([item])
            if before:
                before.users += 1
        return self._links[before, item]


class TurnStore:
    """All conversations of one gateway."""

    def __init__(self) -> None:
        self.size = 0
        self._conversations: dict[str, _Conversation] = {}  # the least recently used first
        self._by_response: dict[str, str] = {}  # the name of each turn's conversation

    def find(self, response_id: str) -> Turn | None:
        """Returns a turn if it is still kept, and counts that as a use."""
        name = self._by_response.get(response_id)
        if name is None:
            return None
        turns = self._use(name).turns
        turn = turns.pop(response_id)
        turns[response_id] = turn
        return turn if turn.last else None

    def keep(self, response_id: str, turn: Turn, items: Sequence[bytes]) -> None:
        """Keeps a turn with its new items. `turn.last` is that of its parent, just found, if any.

        An id that comes twice, as a local host's may, leads to no history from then on.
        """
        earlier_bytes = turn.last.total_bytes if turn.last else 0
        if response_id in self._by_response:
            turn = Turn(self._by_response[response_id], "", is_held=False)
            items = []
            self._remove(response_id)
        elif earlier_bytes + _size_of(items) > limits.CONVERSATION_BYTES:
            return
        conversation = self._use(turn.conversation)
        self.size -= conversation.size
        conversation.add(response_id, turn, items)
        self.size += conversation.size
        self._by_response[response_id] = turn.conversation
        while conversation.size > limits.CONVERSATION_BYTES and len(conversation.turns) > 1:
            self._remove(next(iter(conversation.turns)))
        while self.size > limits.ALL_CONVERSATIONS_BYTES:
            self._remove_oldest_conversation()

    def _use(self, name: str) -> _Conversation:
        conversation = self._conversations.pop(name, None)
        if conversation is None:
            conversation = _Conversation()
            self.size += conversation.size
        self._conversations[name] = conversation
        return conversation

    def _remove(self, response_id: str) -> None:
        conversation = self._conversations[self._by_response.pop(response_id)]
        self.size -= conversation.size
        conversation.remove(response_id)
        self.size += conversation.size

    def _remove_oldest_conversation(self) -> None:
        conversation = self._conversations.pop(next(iter(self._conversations)))
        self.size -= conversation.size
        for response_id in conversation.turns:
            del self._by_response[response_id]


def _size_of(items: Sequence[bytes]) -> int:
    return sum(len(item) + _OVERHEAD_BYTES for item in items)
