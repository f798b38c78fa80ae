"""Reasoning state that travels in the client's history, tagged with the deployment that issued it.

Format 1 is `afclaude1.<issuer>.<URL-safe base64 of a JSON object>`. Users' transcripts hold these
for good, so a new format needs a new number, and this one must stay readable.
"""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence

from . import limits
from .jsonutil import JSON, decode, encode, get_objects, get_string, try_decode

_TAG = "afclaude1."
_REMINDER_ISSUER = "reminder"
_ENTRY_OVERHEAD_BYTES = 200


def encode_signature(issuer: str, state: Mapping[str, object]) -> str:
    """Returns a signature that carries the state."""
    payload = base64.urlsafe_b64encode(encode(state)).decode()
    return f"{_TAG}{issuer}.{payload}"


def is_own_signature(signature: object) -> bool:
    """Returns whether afclaude made a signature, for whichever issuer."""
    return isinstance(signature, str) and signature.startswith(_TAG)


def decode_signature(issuer: str, signature: object) -> JSON:
    """Returns the state in a signature of this issuer. Any other, or a damaged one, has none."""
    prefix = f"{_TAG}{issuer}."
    if not isinstance(signature, str) or not signature.startswith(prefix):
        return {}
    try:
        payload = base64.urlsafe_b64decode(signature[len(prefix) :])
    except ValueError:
        return {}
    return try_decode(payload) or {}


def encode_reminder(text: str) -> str:
    """Returns a signature that the model will read as a user's message, in every later request."""
    return encode_signature(_REMINDER_ISSUER, {"text": text})


def read_reminder(signature: object) -> str:
    """Returns the text of such a signature, or "" for any other."""
    return get_string(decode_signature(_REMINDER_ISSUER, signature), "text")


class ReasoningCache:
    """Recent output that a client will not send back: Chat's reasoning, and Responses' items.

    All clients share it, so a key must be one that no other conversation can have or guess.
    """

    def __init__(self) -> None:
        self._entries: dict[str, bytes] = {}  # the least recently used first
        self._size = 0

    def keep(self, key: str, blocks: Sequence[Mapping[str, object]]) -> None:
        """Stores blocks. A key that already has others is ambiguous, and keeps neither."""
        entry = encode({"blocks": blocks})
        earlier = self._entries.pop(key, None)
        if earlier is not None:
            self._size -= len(earlier) + _ENTRY_OVERHEAD_BYTES
            entry = entry if entry == earlier else b"{}"
        self._entries[key] = entry
        self._size += len(entry) + _ENTRY_OVERHEAD_BYTES
        while self._size > limits.REASONING_CACHE_BYTES:
            oldest = next(iter(self._entries))
            self._size -= len(self._entries.pop(oldest)) + _ENTRY_OVERHEAD_BYTES

    def find(self, key: str) -> list[JSON]:
        """Returns the blocks, if they are still stored."""
        entry = self._entries.pop(key, None)
        if entry is None:
            return []
        self._entries[key] = entry
        return get_objects(decode(entry), "blocks")
