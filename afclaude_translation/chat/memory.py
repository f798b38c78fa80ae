"""Remembers reasoning for Chat clients, which have no field to send it back in.

Some models number their calls from zero in every conversation, so a call's id is no safe key. The
key is a hash of the id and of the whole conversation before the call.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

from ..jsonutil import JSON, digest, encode, get_objects, get_parts, without
from ..model import ClientRequest


class ReasoningMemory:
    """The part of the gateway's cache that belongs to one request's conversation."""

    def __init__(self, request: ClientRequest) -> None:
        self._cache = request.reasoning_cache
        self._messages = get_objects(request.body, "messages")
        self._history_hash = hashlib.sha256(
            encode([request.conversation, request.body.get("user")])
        )
        self._hashed_count = 0

    def find(self, position: int, call_id: str) -> list[JSON]:
        """Returns the reasoning of the message at a position. Positions must only rise."""
        return self._cache.find(self._key(position, call_id))

    def keep(self, call_id: str, blocks: Sequence[Mapping[str, object]]) -> None:
        """Stores the reasoning of the message that answers the request."""
        self._cache.keep(self._key(len(self._messages), call_id), blocks)

    def _key(self, position: int, call_id: str) -> str:
        for message in self._messages[self._hashed_count : position]:
            # Clients move their cache markers on every turn.
            parts = [without(part, "cache_control") for part in get_parts(message, "content")]
            self._history_hash.update(encode([message["role"], parts, message.get("tool_calls")]))
        self._hashed_count = position
        return digest([self._history_hash.hexdigest(), call_id], 64)
