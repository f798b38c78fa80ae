"""Dotted paths into a request, and edits at them.

In a path, `*` stands for every item of a list, and `*:KIND` for the items of one type or role, as
in `messages.*:assistant.reasoning_content`. A request may be any JSON that a client sent, so an
edit passes over whatever has another shape. It copies what it changes, and nothing else.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from ..jsonutil import JSON, without

REMOVE: Any = object()  # what a change returns to remove the value
Change = Callable[[Any], Any]


def edit(body: JSON, path: str, change: Change) -> JSON:
    """Returns the body with `change` applied to each value at the path.

    An object or list that the edit leaves empty is removed too.
    """
    edited: JSON = _edit(body, path.split("."), change)
    return edited


def _edit(node: Any, steps: list[str], change: Change) -> Any:
    if not steps:
        return change(node)
    step = steps[0]
    if isinstance(node, list) and step.startswith("*"):
        return _edit_items(node, step, steps[1:], change)
    if not isinstance(node, dict) or step not in node:
        return node
    value = _edit(node[step], steps[1:], change)
    if value is node[step]:
        return node
    was_emptied = len(steps) > 1 and value in ({}, [])
    if value is REMOVE or was_emptied:
        return without(node, step)
    return {**node, step: value}


def _edit_items(items: list[Any], step: str, rest: list[str], change: Change) -> list[Any]:
    edited = []
    is_changed = False
    for item in items:
        value = item
        if step == "*" or step == step_for(item):
            value = _edit(item, rest, change)
        is_changed = is_changed or value is not item
        if value is not REMOVE:
            edited.append(value)
    return edited if is_changed else items


def remove(body: JSON, path: str) -> JSON:
    """Returns the body without the values at the path."""
    return edit(body, path, lambda _: REMOVE)


def values_at(body: JSON, path: str) -> list[object]:
    """Returns the values at the path."""
    values = []

    def collect(value: object) -> object:
        values.append(value)
        return value

    edit(body, path, collect)
    return values


def type_of(node: object) -> str:
    """Returns an object's `type`, or "" for anything that has none."""
    return str(node.get("type", "")) if isinstance(node, dict) else ""


def step_for(item: object) -> str:
    """Returns the step that stands for the list items of this one's type or role."""
    kind = ""
    if isinstance(item, dict):
        kind = str(item.get("type") or item.get("role") or "")
    return "*:" + kind.replace(".", "_")


def for_any_kind(path: str) -> str:
    """Returns the path with each `*:KIND` widened to `*`."""
    return re.sub(r"\*:[^.]*", "*", path)


def from_error(body: JSON, named: str) -> str:
    """Returns the path for a field as an error names it, or "" if the body has no such field.

    `system.1.cache_control.ephemeral.scope` becomes `system.*:text.cache_control.scope`: validators
    add steps that are no keys. The innermost list keeps its item's kind, because a field that one
    kind of item may not have can be vital to another.
    """
    steps = re.findall(r"[^.\[\]]+", named)
    node: Any = body
    path: list[str] = []
    for position, step in enumerate(steps):
        following = steps[position + 1 : position + 2]
        if is_index(step, node):
            node = node[int(step)]
            path = [*map(for_any_kind, path), step_for(node)]
        elif _is_key(step, node, following):
            node = node[step]
            path.append(step)
        elif not following:
            return ""
    return ".".join(path)


def is_index(step: str, node: object) -> bool:
    """Returns whether a step that an error names is a position in this node."""
    if not isinstance(node, list) or not step.isdecimal() or len(step) > 8:
        return False
    return int(step) < len(node)


def _is_key(step: str, node: object, following: list[str]) -> bool:
    if not isinstance(node, dict) or step not in node:
        return False
    # In `text.id` of a text block, `text` names the block's type and not its field.
    names_the_type = step == node.get("type") and any(key in node for key in following)
    return not names_the_type
