"""Reasoning state that travels in the client's history, tagged with the deployment that issued it.

Format 1 is `afclaude1.<issuer>.<URL-safe base64 of a JSON object>`. Users' transcripts hold these for
good, so a new format needs a new number, and this one must stay readable.
"""

from __future__ import annotations

import base64

from . import limits
from .data import JSON, encode, object_in

_TAG = "afclaude1."


def seal(issuer: str, state: JSON) -> str:
    return f"{_TAG}{issuer}.{base64.urlsafe_b64encode(encode(state)).decode()}"


def is_ours(signature: object) -> bool:
    return isinstance(signature, str) and signature.startswith(_TAG)


def unseal(issuer: str, signature: object) -> JSON:
    """The state, for its issuer. For anyone else, and for a damaged signature, nothing."""
    prefix = f"{_TAG}{issuer}."
    if not isinstance(signature, str) or not signature.startswith(prefix):
        return {}
    try:
        return object_in(base64.urlsafe_b64decode(signature[len(prefix) :])) or {}
    except ValueError:
        return {}


def of_block(block: JSON) -> object:
    return block.get("signature", block.get("data"))


class Recall:
    """Recent thinking blocks by the tool call that followed them, for Chat clients, which do not return them."""

    def __init__(self) -> None:
        self._kept: dict[str, bytes] = {}
        self._size = 0

    def keep(self, call_id: str, blocks: list[JSON]) -> None:
        self._size -= len(self._kept.pop(call_id, b""))
        self._kept[call_id] = encode({"blocks": blocks})
        self._size += len(self._kept[call_id])
        while self._size > limits.RECALLED_BYTES:
            self._size -= len(self._kept.pop(next(iter(self._kept))))

    def find(self, call_id: str) -> list[JSON]:
        if call_id not in self._kept:
            return []
        self._kept[call_id] = self._kept.pop(call_id)  # the last to be forgotten
        return list((object_in(self._kept[call_id]) or {})["blocks"])
