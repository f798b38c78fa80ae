"""A strict check of responses and streams against the Open Responses specification.

A shape is a type, a constant, a tuple of alternatives, a list with the shape of each element, or a
dict of required fields. Further fields are allowed, as in the specification.
"""

from __future__ import annotations

import json
from typing import NamedTuple


class IfPresent(NamedTuple):
    """A field that may be left out."""

    shape: object


NUMBER = (int, float)
STATUS = ("in_progress", "completed", "incomplete")
OUTPUT_TEXT = {"type": "output_text", "text": str, "annotations": list, "logprobs": IfPresent(list)}
SUMMARY_TEXT = {"type": "summary_text", "text": str}
ITEM = (
    {"type": "message", "id": str, "status": STATUS, "role": "assistant", "content": [OUTPUT_TEXT]},
    {
        "type": "function_call",
        "id": str,
        "status": STATUS,
        "call_id": str,
        "name": str,
        "arguments": str,
    },
    {
        "type": "reasoning",
        "id": str,
        "summary": [SUMMARY_TEXT],
        "encrypted_content": IfPresent(str),
    },
)
TOOL = {
    "type": "function",
    "name": str,
    "description": (str, None),
    "parameters": (dict, None),
    "strict": (bool, None),
}
MODE = ("none", "auto", "required")
NAMED_TOOL = {"type": "function", "name": str}
TOOL_CHOICE = (*MODE, NAMED_TOOL, {"type": "allowed_tools", "mode": MODE, "tools": [NAMED_TOOL]})
FORMAT = (
    {"type": ("text", "json_object")},
    {
        "type": "json_schema",
        "name": str,
        "description": (str, None),
        "schema": dict,
        "strict": bool,
    },
)
USAGE = {
    "input_tokens": int,
    "output_tokens": int,
    "total_tokens": int,
    "input_tokens_details": {"cached_tokens": int},
    "output_tokens_details": {"reasoning_tokens": int},
}
REASONING = {"effort": ("none", "low", "medium", "high", "xhigh", None), "summary": (str, None)}
RESPONSE = {
    "id": str,
    "object": "response",
    "status": (*STATUS, "failed"),
    "model": str,
    "service_tier": str,
    "truncation": ("auto", "disabled"),
    "previous_response_id": (str, None),
    "instructions": (str, None),
    "safety_identifier": (str, None),
    "prompt_cache_key": (str, None),
    "created_at": int,
    "top_logprobs": int,
    "completed_at": (int, None),
    "max_output_tokens": (int, None),
    "max_tool_calls": (int, None),
    "temperature": NUMBER,
    "top_p": NUMBER,
    "presence_penalty": NUMBER,
    "frequency_penalty": NUMBER,
    "parallel_tool_calls": bool,
    "store": bool,
    "background": bool,
    "error": ({"code": str, "message": str}, None),
    "incomplete_details": ({"reason": str}, None),
    "reasoning": (REASONING, None),
    "usage": (USAGE, None),
    "output": [ITEM],
    "tools": [TOOL],
    "tool_choice": TOOL_CHOICE,
    "text": {"format": FORMAT},
    "metadata": dict,
}

_IN_ITEM = {"item_id": str, "output_index": int}
_IN_CONTENT = {**_IN_ITEM, "content_index": int}
_IN_SUMMARY = {**_IN_ITEM, "summary_index": int}
EVENTS = {
    "response.created": {"response": RESPONSE},
    "response.in_progress": {"response": RESPONSE},
    "response.completed": {"response": {**RESPONSE, "completed_at": int, "usage": USAGE}},
    "response.incomplete": {"response": {**RESPONSE, "incomplete_details": {"reason": str}}},
    "response.failed": {"response": {**RESPONSE, "error": {"code": str, "message": str}}},
    "response.output_item.added": {"output_index": int, "item": ITEM},
    "response.output_item.done": {"output_index": int, "item": ITEM},
    "response.content_part.added": {**_IN_CONTENT, "part": OUTPUT_TEXT},
    "response.content_part.done": {**_IN_CONTENT, "part": OUTPUT_TEXT},
    "response.output_text.delta": {**_IN_CONTENT, "delta": str},
    "response.output_text.done": {**_IN_CONTENT, "text": str},
    "response.reasoning_summary_part.added": {**_IN_SUMMARY, "part": SUMMARY_TEXT},
    "response.reasoning_summary_part.done": {**_IN_SUMMARY, "part": SUMMARY_TEXT},
    "response.reasoning_summary_text.delta": {**_IN_SUMMARY, "delta": str},
    "response.reasoning_summary_text.done": {**_IN_SUMMARY, "text": str},
    "response.function_call_arguments.delta": {**_IN_ITEM, "delta": str},
    "response.function_call_arguments.done": {**_IN_ITEM, "arguments": str},
    "error": {"error": {"type": str, "message": str, "code": (str, None), "param": (str, None)}},
}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def problems_in(value: object, shape: object, where: str) -> list[str]:
    """Returns each way in which a value departs from a shape."""
    wrong = [f"{where} is {value!r}"]
    if isinstance(shape, tuple):
        return min((problems_in(value, each, where) for each in shape), key=len)
    if isinstance(shape, type):
        return [] if type(value) is shape else wrong  # so True is no integer
    if not isinstance(shape, (list, dict)):
        return [] if value == shape else wrong
    if type(value) is not type(shape):
        return wrong
    if isinstance(shape, dict):
        return _problems_in_fields(value, shape, where)
    problems = []
    for index, element in enumerate(value):
        problems += problems_in(element, shape[0], f"{where}[{index}]")
    return problems


def _problems_in_fields(value: dict, fields: dict, where: str) -> list[str]:
    problems = []
    for name, shape in fields.items():
        is_required = not isinstance(shape, IfPresent)
        if name in value:
            wanted = shape if is_required else shape.shape
            problems += problems_in(value[name], wanted, f"{where}.{name}")
        elif is_required:
            problems.append(f"{where}.{name} is missing")
    return problems


def check_response(response: dict) -> dict:
    """Returns a response, or fails if it does not conform."""
    problems = problems_in(response, RESPONSE, "response")
    assert not problems, problems
    return response


def check_stream(data: bytes) -> dict:
    """Returns the final response of a stream, or fails if the stream does not conform."""
    events = _read_events(data)
    for event in events:
        problems = problems_in(event, EVENTS[event["type"]], event["type"])
        assert not problems, problems
    assert [event["sequence_number"] for event in events] == list(range(len(events)))

    types = [event["type"] for event in events]
    final = events[-1]["response"]
    assert types[0] in ("response.created", "error")
    assert [kind for kind in types if kind in _LAST_EVENTS] == [f"response.{final['status']}"]
    assert "error" not in types or types[-2:] == ["error", "response.failed"]
    assert {event["response"]["id"] for event in events if "response" in event} == {final["id"]}

    finished_items = _follow_items(events)
    if final["status"] == "completed":
        assert final["output"] == finished_items
    return final


def _read_events(data: bytes) -> list[dict]:
    *frames, last, rest = data.decode().split("\n\n")
    assert (last, rest) == ("data: [DONE]", "")
    events = []
    for frame in frames:
        if frame.startswith(":"):
            continue
        name_line, data_line = frame.split("\n")
        event = json.loads(data_line.removeprefix("data: "))
        assert name_line == f"event: {event['type']}"
        events.append(event)
    return events


def _follow_items(events: list[dict]) -> list[dict]:
    """Checks that events belong to open items and that deltas add up. Returns the done items."""
    ids = []
    texts = {}  # of the open items
    finished = []
    for event in events:
        if event["type"] == "response.output_item.added":
            assert event["output_index"] == len(ids)
            assert event["item"]["id"] not in ids
            ids.append(event["item"]["id"])
            texts[ids[-1]] = ""
        elif event["type"] == "response.output_item.done":
            assert event["item"]["id"] == ids[event["output_index"]]
            del texts[event["item"]["id"]]
            finished.append(event["item"])
        elif "item_id" in event:
            assert event["item_id"] == ids[event["output_index"]]
            texts[event["item_id"]] += event.get("delta", "")
            for field in ("text", "arguments"):
                assert field not in event or event[field] == texts[event["item_id"]]
    return finished
