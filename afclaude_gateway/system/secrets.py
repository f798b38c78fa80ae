"""Keeps the keys in the settings out of messages, files and child programs."""

from __future__ import annotations

import os
import re

_MIN_LENGTH = 16  # a shorter value is no secret, and would mask ordinary words
_SETTING_VARIABLE = re.compile(r"(foundry|afclaude)(__|:)", re.IGNORECASE)
_SECRET_IN_NAME = re.compile(r"(__|:)(apikey$|headers|http(__|:)token$)", re.IGNORECASE)
_SECRET_IN_JSON = re.compile(r'"(apikey|headers)"', re.IGNORECASE)

_keys: set[str] = set()


def register(key: str) -> None:
    """Makes `mask` and `environment_for_child` look for a key."""
    if len(key) >= _MIN_LENGTH:
        _keys.add(key)


def mask(text: str, *more: str) -> str:
    """Replaces the registered keys in a text, and any more secrets that are given."""
    for secret in (*_keys, *more):
        if len(secret) >= _MIN_LENGTH:
            text = text.replace(secret, "[secret]")
    return text


def holds_api_key(value: str) -> bool:
    """Returns whether a variable's value has a registered key in it."""
    return any(key in value for key in _keys)


def environment_for_child() -> dict[str, str]:
    """Returns this process's variables, without those that hold a secret of afclaude's."""
    return {name: value for name, value in os.environ.items() if not is_secret(name, value)}


def is_secret(name: str, value: str) -> bool:
    """Returns whether a variable holds a key, a header or a token of afclaude's settings."""
    if holds_api_key(value):
        return True
    if not _SETTING_VARIABLE.match(name):
        return False
    return bool(_SECRET_IN_NAME.search(name) or _SECRET_IN_JSON.search(value))
