"""Finds the fields by which a request refers to something that a server keeps.

Without such a field the model would answer another question, and the client would not know. So it
is relayed or refused, and never dropped. APIs keep gaining such fields, so an unfamiliar one counts
if its name or its value looks like a reference. A wrong guess costs an error that names the field.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..jsonutil import JSON
from . import fields

_KNOWN = ("thread", "previous_response_id", "conversation", "container")
# These name earlier work or a caller only for a report, a bill or a filter.
_LABELS = ("diagnostics", "fallback_credit_token", "safeguards")
_NAME_OF_LABEL = re.compile(
    r"(^|_)(user|device|request|call|trace|span|correlation|token)_ids?$|idempotency"
)
_NAME_OF_REFERENCE = re.compile(
    r"(^|_)(ids?|uuid|token|handle|ref|reference|cursor|state|context|history|memory)$"
    r"|thread|conversation|session|previous|parent|continu|resum|checkpoint|snapshot|cached|stored"
)
_REFERENCE = re.compile(
    r"(msg|resp|conv|thread|sess|file|cntr|container|chatcmpl|asst|vs)[_-][\w-]+"
    r"|[a-z]+_(?=[A-Za-z]*\d)[A-Za-z0-9]{8,}"
    r"|continue|resume"
)
_SETTINGS = ("auto", "none", "default", "enabled", "disabled", "all_turns", "current_turn")


def paths_in(body: JSON) -> list[str]:
    """Returns the paths of a request's fields that refer to state on the server."""
    found = [name for name in _KNOWN if body.get(name)]
    for name, value in body.items():
        if name not in fields.OPTION_OBJECTS:
            found += _unfamiliar_references({name: value}, "")
        elif isinstance(value, dict):
            found += _unfamiliar_references(value, f"{name}.")
    return found


def is_lost_by_dropping(path: str, body: JSON) -> bool:
    """Returns whether a path leads to such a field, to a part of one, or to what holds one."""
    dropped = f"{path}."
    for found in paths_in(body):
        if dropped.startswith(f"{found}.") or found.startswith(dropped):
            return True
    return False


def _unfamiliar_references(holder: JSON, prefix: str) -> Iterator[str]:
    for name, value in holder.items():
        is_unfamiliar = fields.kind_of(name) is fields.Kind.UNFAMILIAR and name not in _LABELS
        if is_unfamiliar and _holds_reference(name, value):
            yield prefix + name


def _holds_reference(name: str, value: object) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()
    if _NAME_OF_LABEL.search(words):
        return False
    if isinstance(value, dict):
        return any(_holds_reference(key, inner) for key, inner in value.items())
    if isinstance(value, list):
        return any(_holds_reference(name, item) for item in value)
    if isinstance(value, str) and _REFERENCE.fullmatch(value):
        return True
    is_a_name = type(value) in (str, int) and bool(value) and value not in _SETTINGS
    return is_a_name and _NAME_OF_REFERENCE.search(words) is not None
