"""Tool names and call ids, changed as little as a deployment needs, and the same way each time."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .errors import unsupported_error
from .jsonutil import digest

if TYPE_CHECKING:
    from .shapes import Tool

_UNSAFE_CHARACTER = re.compile(r"[^a-zA-Z0-9_-]")
_HASH_LENGTH = 10
_LOADED = re.compile(r"The tool ([\w-]+) can now be called\.")


def safe_name(name: str, max_length: int = 64) -> str:
    """Returns a name of letters, digits, `_` and `-`. A hash keeps changed names apart."""
    if 0 < len(name) <= max_length and not _UNSAFE_CHARACTER.search(name):
        return name
    start = _UNSAFE_CHARACTER.sub("_", name[: max_length - _HASH_LENGTH - 1])
    return f"{start}_{digest(name, _HASH_LENGTH)}"


def original_name(name: str, tools: Sequence[Tool]) -> str:
    """Returns the client's name for a tool that a model called by its safe name."""
    for tool in tools:
        if safe_name(tool["name"]) == name:
            return tool["name"]
    return name


def note_of_loading(name: str) -> str:
    """Returns words for the result of a tool search, where a model has no form for that."""
    return f"The tool {name} can now be called."


def loaded_in(text: str) -> list[str]:
    """Returns the names in such notes."""
    return _LOADED.findall(text)


def shorten_id(call_id: str, max_length: int) -> str:
    """Returns a call id that is no longer than the limit."""
    if len(call_id) <= max_length:
        return call_id
    return safe_name(call_id, max_length)


def leave_out_hosted_tools(hosted: Sequence[str], is_needed: bool, notes: list[str]) -> None:
    """Notes hosted tools that have no translation, or raises if the request depends on them."""
    if hosted and is_needed:
        hint = "Use a deployment that offers it."
        raise unsupported_error(f"The hosted tool '{hosted[0]}'", hint)
    notes.extend(f"left out the hosted tool '{name}'" for name in hosted)
