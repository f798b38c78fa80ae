"""Fits a request's enforced schemas within Claude's limits, which count all of them together.

A schema that is not enforced still reaches the model: a tool's as it is, and an answer's in words.
"""

from __future__ import annotations

from collections.abc import Callable

from .. import schemas
from ..jsonutil import JSON, get_object, get_objects, to_text, without
from ..model import UpstreamRequest
from .parameter_edits import ask_for_format_in_words

TOOLS = "strict tools"
UNIONS = "fields with a union type"
OPTIONAL = "optional fields"
COUNTERS: dict[str, Callable[[object], int]] = {
    TOOLS: lambda schema: 1,
    UNIONS: schemas.count_unions,
    OPTIONAL: schemas.count_optional_fields,
}


def enforce_within(request: UpstreamRequest, counted: str, most: int) -> JSON:
    """Enforces each schema that still fits: first the answer's, and then the tools' in order."""
    count = COUNTERS[counted]
    body = request.body
    for_answer = 0 if counted == TOOLS else count(_answers_schema(body))
    room = most
    if for_answer > most:
        body = ask_for_format_in_words(request)
    else:
        room -= for_answer
    offered = get_objects(body, "tools")
    edited = []
    for tool in offered:
        needed = count(tool.get("input_schema")) if tool.get("strict") else 0
        if needed > room:
            edited.append(without(tool, "strict"))
        else:
            edited.append(tool)
            room -= needed
    return body if edited == offered else {**body, "tools": edited}


def is_answer_the_larger(body: JSON) -> bool:
    """Returns whether the answer's schema is longer than those of all the strict tools."""
    strict = [tool.get("input_schema") for tool in get_objects(body, "tools") if tool.get("strict")]
    return len(to_text(_answers_schema(body))) > len(to_text(strict))


def _answers_schema(body: JSON) -> object:
    return get_object(get_object(body, "output_config"), "format").get("schema")
