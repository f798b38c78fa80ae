"""The sealed parts of a history: reasoning, compactions and messages that a deployment encrypted.

A deployment refuses such a part if another one sealed it or, with Claude, if anything before it has
changed. The client sends it again on every turn, but the parts that follow it are good. So a
refusal leaves a *mark*: the hash of the last part at that time, with a *scope*. A later request in
that scope goes without the marked part and all before it, and keeps the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Optional

from ..jsonutil import JSON, digest, objects_in

if TYPE_CHECKING:
    from ..shapes import Action

Marks = Optional[frozenset[str]]  # None stands for every part

# The types of part that each action removes.
TYPES: dict[Action, tuple[str, ...]] = {
    "no_reasoning": ("thinking", "redacted_thinking", "reasoning"),
    "no_compaction": ("compaction",),
    "no_encrypted_messages": ("encrypted_content",),
}
ANY_SCOPE = "*"
NO_SCOPE = "?"  # the refusal gave no reason, so the part may be innocent
_SEAL_FIELDS = ("signature", "data", "encrypted_content", "id")


def parts_in(body: JSON, action: Action) -> list[JSON]:
    """Returns the parts of a request that an action removes, the oldest first."""
    return [part for part in _items_and_blocks(body) if part.get("type") in TYPES[action]]


def marked_parts(body: JSON, action: Action, marks: Marks) -> list[JSON]:
    """Returns the parts up to the last that is marked for this request."""
    parts = parts_in(body, action)
    if marks is None or not parts:
        return parts
    scope = scope_of(body)
    while parts:
        mark = mark_of(parts[-1], scope)
        if mark in marks or for_any_scope(mark) in marks:
            break
        parts.pop()
    return parts


def mark_of(part: JSON, scope: str) -> str:
    """Returns a part's mark, which holds no content."""
    seals = [part[name] for name in _SEAL_FIELDS if part.get(name)]
    return f"{digest(seals[:1], 16)} {scope}"


def for_any_scope(mark: str) -> str:
    """Returns the mark that holds for every request with the same part."""
    return f"{mark.partition(' ')[0]} {ANY_SCOPE}"


def scope_of(body: JSON) -> str:
    """Returns a name for a request's system prompt and tools.

    A side call may borrow a history under others. Its refusal must not cost the main thread.
    """
    offered = objects_in(body.get("tools"))
    names = [tool.get("name") for tool in offered if not tool.get("defer_loading")]
    return digest([body.get("system"), body.get("instructions"), names], 8)


def _items_and_blocks(body: JSON) -> Iterator[JSON]:
    for item in objects_in(body.get("messages") or body.get("input")):
        yield item
        for block in objects_in(item.get("content") or item.get("output")):
            if block.get("type") != "compaction":  # Claude's is a summary in plain text
                yield block
