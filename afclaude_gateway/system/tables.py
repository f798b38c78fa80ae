"""Dictionaries of bounded size, and lists with a favourite."""

from __future__ import annotations

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

_MAX_ENTRIES = 4096


def remember(table: dict[K, V], key: K, value: V, most: int = _MAX_ENTRIES) -> None:
    """Sets an entry. Past `most` entries, the one that was set longest ago goes."""
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]


def move_to_front(items: list[V], first: V | None) -> list[V]:
    """Returns a list with one item before the others, if it is among them."""
    if first is None or first not in items:
        return items
    return [first, *(item for item in items if item != first)]
