"""Dictionaries of bounded size."""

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
