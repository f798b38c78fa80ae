"""Translated responses conform to the Open Responses specification."""

import json

import pytest
from desk import OK, Desk, request
from foundry import Call, Text, Thought, Turn
from open_responses import RESPONSE, check_response, check_stream
from wire import PNG

from afclaude_translation import sse
from afclaude_translation.errors import GatewayError
from afclaude_translation.responses.envelope import render_failure

each_route = pytest.mark.parametrize("route", ["messages", "chat"])
both_ways = pytest.mark.parametrize("stream", [True, False], ids=["stream", "whole"])

TOOLS = [
    {"type": "function", "name": "lookup", "parameters": {"type": "object", "properties": {}}},
    {"type": "function", "name": "erase"},
]
SCHEMA = {"type": "object", "properties": {}, "additionalProperties": False}
IMAGE = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}
HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "assistant", "content": "Looking.", "phase": "commentary"},
    {"role": "user", "content": [{"type": "input_text", "text": "And this?"}, IMAGE]},
]
REQUESTS = {
    "plain": {},
    "history": {"input": HISTORY},
    "nulls": dict.fromkeys(["temperature", "top_p", "tools", "text", "reasoning", "tool_choice"]),
    "tools": {"tools": TOOLS},
    "reasoning": {"reasoning": {"effort": "low"}},
    "schema": {"text": {"format": {"type": "json_schema", "name": "empty", "schema": SCHEMA}}},
}
TURNS = {
    "calls": (
        Turn(Thought("hm"), Text("Two."), Call("lookup", {}), Call("erase", {})),
        "completed",
    ),
    "cut text": (Turn(Text("It was"), stop="length"), "incomplete"),
    "cut call": (Turn(Call("lookup", '{"key": "a'), stop="length"), "incomplete"),
    "filtered": (Turn(Text("It was"), stop="filter"), "incomplete"),
}


def respond(desk, turn=OK, **fields):
    """Returns the checked response to a request."""
    data = desk.exchange(request("responses", {"input": "hi", **fields}), turn)
    if fields.get("stream"):
        return check_stream(data)
    return check_response(json.loads(data))


def allowing(*names, **fields):
    tools = [{"type": "function", "name": name} for name in names]
    return {"type": "allowed_tools", "tools": tools, **fields}


@each_route
@both_ways
@pytest.mark.parametrize("name", REQUESTS)
def test_every_kind_of_request_gets_a_conforming_response(route, stream, name):
    response = respond(Desk(route), stream=stream, **REQUESTS[name])
    assert response["output"][-1]["content"][0]["text"] == "OK"


@each_route
@both_ways
@pytest.mark.parametrize("name", TURNS)
def test_every_kind_of_ending_conforms(route, stream, name):
    turn, status = TURNS[name]
    assert respond(Desk(route), turn, stream=stream, tools=TOOLS)["status"] == status


def test_a_response_repeats_what_was_asked_for():
    asked = {
        "instructions": "Be brief.",
        "temperature": 0,
        "max_output_tokens": 500,
        "parallel_tool_calls": False,
        "metadata": {"job": "7"},
    }
    response = respond(Desk("chat"), **asked)
    assert {name: response[name] for name in asked} == asked


@each_route
def test_a_stream_can_fail_after_any_event(route):
    asked = request("responses", {"input": "hi", "tools": TOOLS, "stream": True})
    stream = Desk(route).exchange(asked, TURNS["calls"][0])
    frames = [frame + b"\n\n" for frame in stream.split(b"\n\n")[:-3]]  # without the ending
    error = GatewayError("Lost.", status=502)
    for count in range(1, len(frames) + 1):
        ending = render_failure(error, asked, frames[0], frames[count - 1])
        failed = check_stream(b"".join(frames[:count]) + ending)
        assert failed["error"]["message"] == "Lost."


def test_a_stream_can_fail_after_nothing_but_pings():
    asked = request("responses", {"input": "hi", "stream": True})
    ending = render_failure(GatewayError("Lost.", status=502), asked, b"", b"")
    assert check_stream(sse.ping("responses") + ending)["status"] == "failed"


@each_route
@pytest.mark.parametrize("mode", [{}, {"mode": "required"}], ids=str)
def test_allowed_tools_narrows_the_offer_but_not_the_response(route, mode):
    desk = Desk(route)
    response = respond(desk, tools=TOOLS, tool_choice=allowing("lookup", **mode))
    assert list(desk.seen.tools) == ["lookup"]
    is_required = desk.seen.body.get("tool_choice") in ("required", {"type": "any"})
    assert is_required == bool(mode)
    assert [tool["name"] for tool in response["tools"]] == ["lookup", "erase"]


@pytest.mark.parametrize(
    "choice, words",
    [
        (allowing("absent"), "absent"),
        (allowing(), "allows no function"),
        (allowing("lookup", mode="often"), "often"),
    ],
)
def test_a_wrong_allowed_tools_is_refused(choice, words):
    with pytest.raises(GatewayError, match=words):
        respond(Desk("chat"), tools=TOOLS, tool_choice=choice)


def test_the_validator_misses_none_of_the_31_fields():
    response = respond(Desk("chat"))
    assert len(RESPONSE) == 31
    for name in RESPONSE:
        lacking = {key: value for key, value in response.items() if key != name}
        with pytest.raises(AssertionError, match=f"{name} is missing"):
            check_response(lacking)


@pytest.mark.parametrize(
    "right, wrong",
    [
        (b"data: [DONE]\n\n", b""),
        (b'"temperature":1', b'"temperature":null'),
        (b'"sequence_number":3', b'"sequence_number":4'),
        (b'"delta":"OK"', b'"delta":"KO"'),
        (b'"content_index":0', b'"content_index":false'),
        (b"event: response.created", b"event: created"),
    ],
)
def test_the_validator_notices_a_spoiled_stream(right, wrong):
    stream = Desk("chat").exchange(request("responses", {"input": "hi", "stream": True}))
    assert right in stream
    with pytest.raises(AssertionError):
        check_stream(stream.replace(right, wrong))
