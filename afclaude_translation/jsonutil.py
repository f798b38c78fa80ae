"""JSON in and out, and checked access to JSON that somebody else wrote."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

from . import limits

JSON = dict[str, Any]  # an object whose shape has not been checked, or that only passes through
Output = dict[str, object]  # an object that afclaude builds to send, and does not read again
T = TypeVar("T")

_TYPE_NAMES = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}
_TOO_DEEP = f"the JSON is nested more than {limits.NESTING} levels deep"


class MalformedJSONError(Exception):
    """JSON of the wrong shape. The caller knows who sent it, and so whose error it is."""


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


_decode = json.JSONDecoder(parse_constant=_reject_constant).decode
# ASCII output can carry half a surrogate pair, and leaves no U+2028 for a careless line splitter.
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_encode_unescaped = json.JSONEncoder(
    separators=(",", ":"), check_circular=False, ensure_ascii=False
).encode


def decode(data: bytes | str) -> JSON:
    """Parses a JSON object, within the limits on its size and nesting."""
    try:
        text = data if isinstance(data, str) else data.decode("utf-8-sig")
        if len(text) > 2 * limits.BRACKETS:
            _check_brackets(text)
        value = _decode(text)
    except RecursionError:
        raise MalformedJSONError(_TOO_DEEP) from None
    except ValueError as error:
        raise MalformedJSONError(f"not valid UTF-8 JSON ({error})") from None
    if not isinstance(value, dict):
        raise MalformedJSONError("a JSON object was expected")
    if len(data) > 2 * limits.NESTING:
        _check_nesting(value)
    return value


def _check_brackets(text: str) -> None:
    if text.count("[") + text.count("{") > limits.BRACKETS:
        raise MalformedJSONError(
            f"the JSON has too many opening brackets (the limit is {limits.BRACKETS:,})"
        )


def _check_nesting(value: JSON) -> None:
    level: list[Any] = [value]
    for _ in range(limits.NESTING):
        next_level = []
        for node in level:
            children = node.values() if type(node) is dict else node
            for child in children:
                if type(child) is dict or type(child) is list:
                    next_level.append(child)
        if not next_level:
            return
        level = next_level
    raise MalformedJSONError(_TOO_DEEP)


def keys_in(value: JSON) -> set[str]:
    """Returns the keys of every object in a value, at any depth."""
    keys: set[str] = set()
    unvisited: list[Any] = [value]
    while unvisited:
        node = unvisited.pop()
        if type(node) is dict:
            keys.update(node)
            unvisited += node.values()
        elif type(node) is list:
            unvisited += node
    return keys


def try_decode(data: bytes | str) -> JSON | None:
    """Returns the JSON object in the data, or None if it is anything else."""
    try:
        return decode(data)
    except MalformedJSONError:
        return None


def try_decode_start(text: str) -> JSON | None:
    """Returns the JSON object that a text starts with, or None if it starts with anything else."""
    try:
        value, _ = json.JSONDecoder().raw_decode(text.lstrip())
        if isinstance(value, dict):
            _check_nesting(value)
            return value
    except (ValueError, RecursionError, MalformedJSONError):
        pass
    return None


def encode(value: object) -> bytes:
    """Returns compact ASCII JSON."""
    return _encode(value).encode()


def to_text(value: object) -> str:
    """Returns JSON for a model to read, where escapes would cost tokens and be imitated."""
    return _encode_unescaped(value)


def digest(value: object, length: int) -> str:
    """Returns the start of a JSON value's SHA-256, in hexadecimal."""
    return hashlib.sha256(encode(value)).hexdigest()[:length]


def require(source: JSON, key: str, expected: type[T]) -> T:
    """Returns a field that must be present and of this type. An integer counts as a float."""
    value: Any = source.get(key)
    if type(value) is expected or (expected is float and type(value) is int):
        return value  # type: ignore[return-value]
    problem = f"'{key}' must be {_TYPE_NAMES[expected]}"
    owner = source.get("type") or source.get("role")
    if isinstance(owner, str):
        problem += f" in '{owner[:40]}'"
    raise MalformedJSONError(problem)


def optional(source: JSON, key: str, expected: type[T]) -> T | None:
    """Returns a field of this type, or None if it is absent or null."""
    if source.get(key) is None:
        return None
    return require(source, key, expected)


def get_string(source: JSON, key: str) -> str:
    """Returns a string field, or "" if it is absent."""
    value = source.get(key)
    if type(value) is str:
        return value
    return optional(source, key, str) or ""


def get_count(source: JSON, key: str) -> int:
    """Returns an integer field, or 0 if it is absent or negative."""
    return max(optional(source, key, int) or 0, 0)


def get_object(source: JSON, key: str) -> JSON:
    """Returns an object field, or an empty object if it is absent."""
    value = source.get(key)
    if type(value) is dict:
        return value
    return optional(source, key, dict) or {}


def get_objects(source: JSON, key: str) -> list[JSON]:
    """Returns a field that is a list of objects, or an empty list if it is absent."""
    return _get_list(source, key, dict)


def objects_in(value: object) -> list[JSON]:
    """Returns the objects of a list, or none. Unlike `get_objects`, it refuses no shape."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def get_strings(source: JSON, key: str) -> list[str]:
    """Returns a field that is a list of strings, or an empty list if it is absent."""
    return _get_list(source, key, str)


def _get_list(source: JSON, key: str, expected: type[T]) -> list[T]:
    items: list[T] = optional(source, key, list) or []
    for item in items:
        if type(item) is not expected:
            raise MalformedJSONError(f"each item of '{key}' must be {_TYPE_NAMES[expected]}")
    return items


def get_parts(source: JSON, key: str) -> list[JSON]:
    """Returns content as a list of parts, whether it came as one or as a plain string."""
    value = source.get(key)
    if isinstance(value, str):
        return [{"type": "text", "text": value}]
    return get_objects(source, key)


def drop_none(fields: Mapping[str, object]) -> Output:
    """Returns the fields whose value is not None."""
    return {key: value for key, value in fields.items() if value is not None}


def without(source: Mapping[str, T], *keys: str) -> dict[str, T]:
    """Returns a copy that lacks these keys."""
    return {key: value for key, value in source.items() if key not in keys}
