"""JSON in and out, and typed access to JSON that somebody else wrote."""

from __future__ import annotations

import hashlib
import json
from typing import Any, NoReturn, TypeVar

from . import limits

JSON = dict[str, Any]
T = TypeVar("T")

_KINDS = {str: "a string", int: "an integer", float: "a number", bool: "true or false", list: "a list", dict: "an object"}
_CONTAINERS = (dict, list)
_TOO_DEEP = f"the JSON is nested more than {limits.NESTING} levels deep"


class Malformed(Exception):
    """JSON of the wrong shape. The caller knows whose fault that is."""


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


_decode = json.JSONDecoder(parse_constant=_no_constant).decode
# ASCII output carries half a surrogate pair, and leaves no U+2028 for a careless line splitter.
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_encode_readably = json.JSONEncoder(separators=(",", ":"), check_circular=False, ensure_ascii=False).encode


def decode(data: bytes | str) -> JSON:
    try:
        text = data if isinstance(data, str) else data.decode().removeprefix("\ufeff")
        if len(text) > 2 * limits.BRACKETS and text.count("[") + text.count("{") > limits.BRACKETS:
            raise Malformed(f"the JSON has too many opening brackets (the limit is {limits.BRACKETS:,})")
        value = _decode(text)
    except RecursionError:
        raise Malformed(_TOO_DEEP) from None
    except ValueError as error:
        raise Malformed(f"not valid UTF-8 JSON ({error})") from None
    if not isinstance(value, dict):
        raise Malformed("a JSON object was expected")
    if len(data) > 2 * limits.NESTING:
        _check_nesting(value)
    return value


def _check_nesting(value: JSON) -> None:
    level: list[Any] = [value]
    for _ in range(limits.NESTING):
        level = [
            child for node in level for child in (node.values() if type(node) is dict else node) if type(child) in _CONTAINERS
        ]
        if not level:
            return
    raise Malformed(_TOO_DEEP)


def object_in(data: bytes | str) -> JSON | None:
    try:
        return decode(data)
    except Malformed:
        return None


def encode(value: object) -> bytes:
    return _encode(value).encode()


def as_text(value: object) -> str:
    """JSON for a model to read, where an escape would cost tokens and teach it a bad habit."""
    return _encode_readably(value)


def digest(value: object, length: int) -> str:
    return hashlib.sha256(encode(value)).hexdigest()[:length]


def need(source: JSON, key: str, kind: type[T]) -> T:
    value: Any = source.get(key)
    if type(value) is kind or (kind is float and type(value) is int):
        return value  # type: ignore[return-value]
    owner = source.get("type") or source.get("role")
    raise Malformed(f"'{key}' must be {_KINDS[kind]}" + (f" in '{owner[:40]}'" if isinstance(owner, str) else ""))


def may(source: JSON, key: str, kind: type[T]) -> T | None:
    return None if source.get(key) is None else need(source, key, kind)


def string(source: JSON, key: str) -> str:
    value = source.get(key)
    return value if type(value) is str else may(source, key, str) or ""


def count(source: JSON, key: str) -> int:
    return max(may(source, key, int) or 0, 0)


def section(source: JSON, key: str) -> JSON:
    value = source.get(key)
    return value if type(value) is dict else may(source, key, dict) or {}


def objects(source: JSON, key: str) -> list[JSON]:
    return _list_of(source, key, dict)


def strings(source: JSON, key: str) -> list[str]:
    return _list_of(source, key, str)


def _list_of(source: JSON, key: str, kind: type[T]) -> list[T]:
    items: list[T] = may(source, key, list) or []
    for item in items:
        if type(item) is not kind:
            raise Malformed(f"each item of '{key}' must be {_KINDS[kind]}")
    return items


def parts(source: JSON, key: str) -> list[JSON]:
    """Content as a list, whether it came as one or as a plain string."""
    value = source.get(key)
    return [{"type": "text", "text": value}] if isinstance(value, str) else objects(source, key)


def present(**fields: object) -> JSON:
    return {key: value for key, value in fields.items() if value is not None}


def without(source: JSON, *keys: str) -> JSON:
    return {key: value for key, value in source.items() if key not in keys}
