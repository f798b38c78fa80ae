"""Replaces images and documents in a history with notes, where a deployment's limit requires it.

A client sends its whole history on every turn, so one attachment that the deployment refuses would
end the conversation for good. What the user attached to the last message is the question itself,
and is never replaced.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..blocks import TOOL_ATTACHMENT_LABEL
from ..jsonutil import JSON, digest
from ..model import UpstreamRequest

KINDS = {
    "image": ("image", "image_url", "input_image"),
    "document": ("document", "file", "input_file"),
}
_CONTENT_FIELDS = ("source", "image_url", "file", "file_data", "file_url", "file_id")
_NOTE = "[An attached {kind} was left out here, because this deployment does not accept it.]"


def find(body: JSON, kind: str) -> list[JSON]:
    """Returns a request's attachments of one kind, "image" or "document", the oldest first."""
    return _find_in(body.get(_history_key(body)), kind)


def refuses_all(action: str, count: object) -> bool:
    """Returns whether an adjustment says that a deployment takes no attachment of a kind."""
    return action == "attachments" and count == 0


def fingerprint(attachment: JSON) -> str:
    """Returns a name for one attachment, whatever options it has."""
    return digest([attachment.get(name) for name in _CONTENT_FIELDS], 16)


def keep_latest(request: UpstreamRequest, kind: str, count: int) -> JSON:
    """Replaces the oldest attachments of one kind, so that `count` remain."""
    body = request.body
    found = find(body, kind)
    surplus = {id(attachment) for attachment in found[: max(len(found) - count, 0)]}
    if not surplus:
        return body
    return _replace(body, kind, lambda attachment: id(attachment) in surplus)


def remove_one(request: UpstreamRequest, kind: str, name: str) -> JSON:
    """Replaces the attachment that has this fingerprint. With no kind, it is an image."""
    return _replace(request.body, kind or "image", lambda each: fingerprint(each) == name)


def _history_key(body: JSON) -> str:
    return "input" if "input" in body else "messages"


def _find_in(node: Any, kind: str) -> list[JSON]:
    if isinstance(node, list):
        return [found for item in node for found in _find_in(item, kind)]
    if not isinstance(node, dict):
        return []
    if node.get("type") in KINDS[kind]:
        return [node]
    return _find_in(node.get("content") or node.get("output"), kind)


def _parts_of_question(history: list[Any]) -> list[Any]:
    """Returns the parts that the user put into the last message."""
    for message in reversed(history):
        if not isinstance(message, dict) or message.get("role") in ("system", "developer"):
            continue
        content = message.get("content")
        if message.get("role") != "user" or not isinstance(content, list):
            return []
        # On Chat Completions, the attachments of tool results travel in a user message.
        is_from_tool = bool(content) and TOOL_ATTACHMENT_LABEL in str(content[0])[:100]
        return [] if is_from_tool else content
    return []


def _replace(body: JSON, kind: str, is_unwanted: Callable[[JSON], bool]) -> JSON:
    key = _history_key(body)
    if not isinstance(body.get(key), list):
        return body
    protected = {id(part) for part in _parts_of_question(body[key])}
    note = {"type": "input_text" if key == "input" else "text", "text": _NOTE.format(kind=kind)}

    def visit(node: Any) -> Any:
        if isinstance(node, list):
            return [visit(item) for item in node]
        if not isinstance(node, dict):
            return node
        if node.get("type") in KINDS[kind]:
            return note if id(node) not in protected and is_unwanted(node) else node
        for field in ("content", "output"):
            if isinstance(node.get(field), list):
                return {**node, field: visit(node[field])}
        return node

    return {**body, key: visit(body[key])}
