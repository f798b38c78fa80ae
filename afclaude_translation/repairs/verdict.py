"""Decides what a reply means that has ended normally and has no call.

Its markup is checked against the request: whether it may be an echo, and whether a call is allowed.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import blocks, schemas, tools
from ..jsonutil import JSON, decode, to_text
from ..model import NormalizedRequest
from . import markup
from .markup import Call

if TYPE_CHECKING:
    from ..shapes import Message

_TYPES = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
_STEPS_PER_CHARACTER = 100  # of the arguments; a schema may refer to itself without end


class Said(NamedTuple):
    """A block of text or reasoning that is more than white space."""

    is_text: bool
    text: str


class Fault(enum.Enum):
    """Why a reply is no answer."""

    UNREADABLE_CALL = enum.auto()
    SILENCE = enum.auto()


class Recovery(NamedTuple):
    """The calls that stand at the end of the reply's last block."""

    calls: list[markup.Call]
    length: int  # of their markup, with the white space after it


def judge(
    said: Sequence[Said], announced_call: bool, request: NormalizedRequest
) -> Recovery | Fault | None:
    """Returns what is wrong with a reply, or None if it must stay as it is."""
    has_text = any(block.is_text for block in said)
    text = "".join(block.text for block in said if block.is_text == has_text)
    ending = markup.find_ending(text)
    if ending and _is_in_last_block(said, has_text):
        if may_be_echo(ending.families, request):
            return None
        if ending.calls and all(is_allowed(call, request) for call in ending.calls):
            return Recovery(ending.calls, len(text) - ending.start)
        return Fault.UNREADABLE_CALL
    # A host also announces a call when it mistakes quoted or echoed markup for one.
    is_announced = announced_call and not markup.has_markup(text)
    if is_announced and not may_be_echo(markup.FAMILIES, request):
        return Fault.UNREADABLE_CALL
    return None if has_text else Fault.SILENCE


def _is_in_last_block(said: Sequence[Said], has_text: bool) -> bool:
    """Clients show each block apart, so a quotation may also begin with the block."""
    last = said[-1]
    return last.is_text == has_text and markup.find_ending(last.text) is not None


def may_be_echo(families: Iterable[str], request: NormalizedRequest) -> bool:
    """Returns whether the model may have read an opening token of one of these families."""
    if _has_just_seen_attachment(request.messages):
        return True  # nobody can search a picture or a PDF
    trace = re.compile("|".join(markup.FAMILIES[name].trace for name in families))
    return any(map(trace.search, _texts_to_echo(request)))


def _has_just_seen_attachment(messages: Sequence[Message]) -> bool:
    """Looks back to the model's last words or call. Asking again after silence is no new turn."""
    for message in reversed(messages):
        content = message["content"]
        if message["role"] == "assistant":
            has_call = any(block["type"] == "tool_use" for block in content)
            if has_call or blocks.join_text(content).strip():
                return False
        if blocks.attachments_in(content):
            return True
        for block in content:
            if block["type"] == "tool_result" and blocks.attachments_in(block["content"]):
                return True
    return False


def _texts_to_echo(request: NormalizedRequest) -> Iterator[str]:
    """Yields all text but the model's own prose, where an earlier call may have leaked."""
    yield from request.system
    yield to_text(request.tools)  # an MCP server writes its own descriptions
    for message in request.messages:
        if message["role"] != "assistant":
            yield blocks.join_text(message["content"])
        for block in message["content"]:
            if block["type"] == "tool_result":
                yield blocks.join_text(block["content"])
            elif block["type"] == "tool_use":
                yield to_text(block["input"])  # such as a file that the model wrote


def is_allowed(call: Call, request: NormalizedRequest) -> bool:
    """Returns whether a request offers the tool, and its schema takes the arguments as they are."""
    name = tools.original_name(call.name, request.tools)
    if request.tool_choice == "tool" and name != request.forced_tool:
        return False
    for tool in request.tools:
        if tool["name"] == name:
            return _conforms(call.arguments, tool["input_schema"])
    return False


def _conforms(arguments: str, schema: JSON) -> bool:
    check = _SchemaCheck(schema, steps=_STEPS_PER_CHARACTER * len(arguments))
    try:
        return check.accepts(schema, decode(arguments))
    except (TypeError, AttributeError, ValueError, RecursionError):
        return False  # the schema itself is malformed, or has no end


class _SchemaCheck:
    """Checks the shape of a value. Ranges and patterns are left to the client, as for any call."""

    def __init__(self, root: JSON, steps: int) -> None:
        self._root = root
        self._steps_left = steps

    def accepts(self, schema: Any, value: object) -> bool:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise ValueError("the schema takes too long to check")
        if isinstance(schema, bool):
            return schema
        return (
            _has_type(schema, value)
            and value in schema.get("enum", [value])
            and value == schema.get("const", value)
            and self._accepts_members(schema, value)
            and self._accepts_branches(schema, value)
        )

    def _accepts_members(self, schema: JSON, value: object) -> bool:
        if isinstance(value, list):
            return all(self.accepts(schema.get("items", True), item) for item in value)
        if not isinstance(value, dict):
            return True
        if any(name not in value for name in schema.get("required") or []):
            return False
        properties = schema.get("properties") or {}
        others = schema.get("additionalProperties", True)
        return all(self.accepts(properties.get(name, others), value[name]) for name in value)

    def _accepts_branches(self, schema: JSON, value: object) -> bool:
        if "$ref" in schema:
            referenced = schemas.resolve(schema, self._root)
            if not referenced or not self.accepts(referenced, value):
                return False
        for keyword in ("anyOf", "oneOf"):
            if not any(self.accepts(branch, value) for branch in schema.get(keyword, [True])):
                return False
        return all(self.accepts(branch, value) for branch in schema.get("allOf", []))


def _has_type(schema: JSON, value: object) -> bool:
    names = schema.get("type", list(_TYPES))
    if isinstance(names, str):
        names = [names]
    return any(type(value) in _TYPES.get(name, ()) for name in names)
