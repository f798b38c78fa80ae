"""Keeps the keys in the settings out of messages, files and child programs."""

from __future__ import annotations

import os
import re

_MIN_LENGTH = 16  # a shorter value may be an ordinary word, date or name
_SHORT_KEY = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z]).{8,}")
_MAY_BE_ESCAPED = re.compile(r"[^\w .-]")
_SETTING_VARIABLE = re.compile(r"(foundry|afclaude)(__|:)", re.IGNORECASE)
_SECRET_IN_NAME = re.compile(r"(__|:)(apikey$|headers|http(__|:)token$)", re.IGNORECASE)
_SECRET_IN_JSON = re.compile(r'"(apikey|headers)"', re.IGNORECASE)

_keys: set[str] = set()


def register(*values: str) -> None:
    """Makes `mask` and `environment_for_child` look for some secrets."""
    for value in values:
        forms = [value, value.rpartition(" ")[2]]  # a header may put a word like Bearer first
        _keys.update(form for form in forms if _looks_like_a_key(form))


def mask(text: str, *more: str) -> str:
    """Replaces the registered secrets in a text, and any more that are given."""
    for secret in (*_keys, *more):
        if _looks_like_a_key(secret):
            text = text.replace(secret, "[secret]")
            if _MAY_BE_ESCAPED.search(secret):
                text = re.sub(_in_any_spelling(secret), "[secret]", text)
    return text


def _in_any_spelling(secret: str) -> str:
    """Returns a pattern for a secret, also as JSON or a URL may escape it."""

    def spellings(character: str) -> str:
        literal = re.escape(character)
        if not _MAY_BE_ESCAPED.match(character):
            return literal
        code = f"{ord(character):02x}"
        return rf"(?i:\\?{literal}|\\u00{code}|%{code})"

    return "".join(map(spellings, secret))


def _looks_like_a_key(value: str) -> bool:
    return len(value) >= _MIN_LENGTH or _SHORT_KEY.fullmatch(value) is not None


def environment_for_child() -> dict[str, str]:
    """Returns this process's variables, without those that hold a secret of afclaude's."""
    return {name: value for name, value in os.environ.items() if not is_secret(name, value)}


def is_secret(name: str, value: str) -> bool:
    """Returns whether a variable holds a key, a header or a token of afclaude's settings."""
    if any(key in value for key in _keys if len(key) >= _MIN_LENGTH):
        return True
    if not _SETTING_VARIABLE.match(name):
        return False
    return bool(_SECRET_IN_NAME.search(name) or _SECRET_IN_JSON.search(value))
