"""Keeps the keys in the settings out of messages, files and child programs."""

from __future__ import annotations

import os
import re

_MIN_LENGTH = 16  # a shorter value would mask ordinary words
_SETTING_VARIABLE = re.compile(r"(foundry|afclaude)(__|:)", re.IGNORECASE)
_SECRET_IN_NAME = re.compile(r"(__|:)(apikey$|headers|http(__|:)token$)", re.IGNORECASE)
_SECRET_IN_JSON = re.compile(r'"(apikey|headers)"', re.IGNORECASE)

_keys: set[str] = set()


def register(*values: str) -> None:
    """Makes `mask` and `environment_for_child` look for some secrets."""
    for value in values:
        forms = [value, value.rpartition(" ")[2]]  # a header may put a word like Bearer first
        _keys.update(form for form in forms if len(form) >= _MIN_LENGTH)


def mask(text: str, *more: str) -> str:
    """Replaces the registered secrets in a text, and any more that are given."""
    for secret in (*_keys, *more):
        if len(secret) >= _MIN_LENGTH:
            text = text.replace(secret, "[secret]").replace(secret.replace("/", "\\/"), "[secret]")
    return text


def environment_for_child() -> dict[str, str]:
    """Returns this process's variables, without those that hold a secret of afclaude's."""
    return {name: value for name, value in os.environ.items() if not is_secret(name, value)}


def is_secret(name: str, value: str) -> bool:
    """Returns whether a variable holds a key, a header or a token of afclaude's settings."""
    if any(key in value for key in _keys):
        return True
    if not _SETTING_VARIABLE.match(name):
        return False
    return bool(_SECRET_IN_NAME.search(name) or _SECRET_IN_JSON.search(value))
