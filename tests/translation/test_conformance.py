"""Requests that are valid by the vendors' own schemas, and histories from other services."""

import base64
import collections.abc
import json
import typing

import anthropic
import openai
import pytest
import typing_extensions
from desk import Desk, frames, messages, planned, request, through
from foundry import Call, Text, Turn, replies
from foundry.rules import claude_error, openai_error
from wire import IMAGE, PDF, PNG, THINK, assistant, events_in, result, tool, use, user

from afclaude_translation.errors import GatewayError
from afclaude_translation.responses.envelope import render_failure

SCHEMA = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
FORMAT = {"name": "found", "description": "In capitals.", "schema": SCHEMA, "strict": True}
URL = f"data:image/png;base64,{PNG}"
FILE = {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF['source']['data']}"}
CALL = {"id": "c", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
REQUESTS = {
    "messages": messages(
        user("Look.", IMAGE, PDF),
        assistant("Looking.", use("c")),
        user(result("c", [IMAGE]), "More."),
        system="Rules.",
        tools=[tool()],
        tool_choice={"type": "tool", "name": "lookup"},
        output_config={"effort": "high", "format": {"type": "json_schema", "schema": SCHEMA}},
    ),
    "chat": {
        "messages": [
            {"role": "developer", "content": "Rules."},
            user({"type": "image_url", "image_url": {"url": URL}}, {"type": "file", "file": FILE}),
            {"role": "assistant", "content": "Looking.", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c", "content": "found"},
        ],
        "tools": [{"type": "function", "function": {"name": "lookup"}}],
        "response_format": {"type": "json_schema", "json_schema": FORMAT},
    },
    "responses": {
        "input": [
            user({"type": "input_image", "image_url": URL}, {"type": "input_file", **FILE}),
            assistant({"type": "output_text", "text": "Looking."}),
            {"type": "function_call", "call_id": "c", "name": "lookup", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "found"},
        ],
        "tools": [{"type": "function", "name": "lookup"}],
        "text": {"format": {"type": "json_schema", **FORMAT}},
        "reasoning": {"effort": "high"},
    },
}
SDK_TYPES = {
    "messages": anthropic.types.message_create_params.MessageCreateParamsNonStreaming,
    "chat": openai.types.chat.completion_create_params.CompletionCreateParamsNonStreaming,
    "responses": openai.types.responses.response_create_params.ResponseCreateParamsNonStreaming,
}
translated = pytest.mark.parametrize(
    ("dialect", "route"), [(one, other) for one in REQUESTS for other in REQUESTS if one != other]
)


def conforms(value, kind):
    """Returns whether JSON has every field that a type of an SDK requires, at any depth."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing_extensions.Required, typing_extensions.Annotated):
        return conforms(value, arguments[0])
    if origin is typing.Literal:
        return value in arguments
    if origin is typing.Union or type(kind).__name__ == "UnionType":
        return any(conforms(value, each) for each in arguments)
    if typing_extensions.is_typeddict(kind):
        hints = typing_extensions.get_type_hints(kind, include_extras=True)
        required = {name for name in hints if "Required[" in str(hints[name])[:30]}
        if not isinstance(value, dict) or not required <= value.keys() <= hints.keys():
            return False
        return all(conforms(value[name], hints[name]) for name in value)
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(conforms(each, arguments[0]) for each in value)
    if kind is float:
        return isinstance(value, (int, float))
    if origin is None and isinstance(kind, type):
        return isinstance(value, kind)
    return isinstance(value, dict if origin is dict else list)


@translated
def test_a_translated_request_has_every_field_that_the_sdks_require(dialect, route):
    body = json.loads(planned(REQUESTS[dialect], route, dialect).data)
    assert conforms(body, SDK_TYPES[route])


def test_that_check_sees_a_missing_field():
    said = {"type": "message", "role": "assistant", "id": "msg_1", "status": "completed"}
    part = {"type": "output_text", "text": "a"}
    for extra in ({}, {"annotations": []}):
        body = {"input": [said | {"content": [part | extra]}]}
        assert conforms(body, SDK_TYPES["responses"]) == bool(extra)


@pytest.mark.parametrize(
    ("dialect", "route"), [("chat", "messages"), ("chat", "responses"), ("responses", "chat")]
)
def test_the_description_of_a_format_reaches_the_model(dialect, route):
    assert b"In capitals." in planned(REQUESTS[dialect], route, dialect).data


def test_a_field_that_no_translation_knows_is_not_dropped_in_silence():
    plan = planned({"messages": [user("hi")], "prediction": {}}, "messages", "chat")
    assert plan.notes == ["could not pass on 'prediction'"]


def test_a_result_whose_status_is_failed_is_a_failure():
    body = messages("go", assistant(use("c")), user(result("c") | {"status": "failed"}))
    assert b"The tool call failed." in planned(body, "chat").data


@pytest.mark.parametrize(
    ("label", "data", "wanted"),
    [
        ("image/jpeg", base64.b64decode(PNG), '"type":"image","source"'),
        ("application/octet-stream", b"%PDF-1.4", '"application/pdf"'),
        ("application/json", b'{"a": "kettle"}', "kettle"),
        ("application/x-yaml", "a: kettle".encode("utf-16"), "kettle"),
    ],
)
def test_a_file_is_taken_for_what_it_is(label, data, wanted):
    file = {
        "type": "input_file",
        "file_data": f"data:{label};base64,{base64.b64encode(data).decode()}",
    }
    sent = planned({"input": [user(file)]}, "messages", "responses").data.decode()
    assert wanted in sent
    assert label not in sent


@pytest.mark.parametrize("hides_reasons", [False, True])
@pytest.mark.parametrize("route", ["messages", "chat", "responses"])
def test_an_output_that_answers_no_call_reaches_the_model(route, hides_reasons):
    desk = Desk(route)
    desk.hides_reasons = hides_reasons
    event = {"type": "function_call_output", "name": "nightly", "output": "4 tests broke"}
    seen = desk.deliver(request("responses", {"input": [event]}))
    assert "nightly" in seen.flat and "4 tests broke" in seen.flat


ADVICE = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "advisor", "input": {}},
    {"type": "advisor_tool_result", "tool_use_id": "srvtoolu_1", "content": "Use a queue."},
]
RUNAWAY = [
    {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{" + " " * 1_100_000},
    {"type": "function_call_output", "call_id": "c", "output": "failed"},
]
SEALED = {"type": "encrypted_content", "encrypted_content": "gAAAAAB" + "x" * 90}
TOO_LONG = (
    "Invalid 'input[0].arguments': string too long. Expected a string with maximum length 1048576"
)
HISTORIES = {
    "short form": (
        {"input": [assistant({"type": "output_text", "text": "Rhine"})]},
        lambda seen: "Rhine" in seen.flat and "annotations" not in seen.flat,
        openai_error("Required property 'annotations' is missing"),
        "Rhine",
    ),
    "server tool": (
        messages("Plan.", assistant(*ADVICE), "Go on."),
        lambda seen: seen.parts("server_tool_use"),
        claude_error("messages.1.content.0.server_tool_use.name: Input should be 'web_search'"),
        "Use a queue.",
    ),
    "runaway call": (
        {"input": RUNAWAY},
        lambda seen: len(seen.raw) > 1_000_000,
        openai_error(TOO_LONG),
        "too long for this deployment",
    ),
    "sealed message": (
        {"input": [{"type": "agent_message", "author": "tests", "content": [SEALED]}]},
        lambda seen: "gAAAA" in seen.flat,
        openai_error("Encrypted function output content could not be decrypted or decoded."),
        "cannot be read here",
    ),
}


@pytest.mark.parametrize("hides_reasons", [False, True])
@pytest.mark.parametrize("name", HISTORIES)
def test_a_history_that_would_be_refused_on_every_turn_goes_through(name, hides_reasons):
    body, is_refused, refusal, kept = HISTORIES[name]
    route = "messages" if "messages" in body else "responses"
    desk = Desk(route)
    desk.hides_reasons = hides_reasons
    desk.refuse_when(is_refused, refusal)
    assert kept in desk.deliver(request(route, body)).flat


def claudes_reply(turn, **ending):
    desk = Desk("messages")
    _, events = replies.messages(turn, desk.ask("hi", **THINK), "")
    events[-2]["delta"] |= ending
    return frames(events, "messages")


def test_a_call_that_broke_its_strict_schema_is_never_finished():
    strict = {"type": "function", "name": "lookup", "parameters": SCHEMA, "strict": True}
    plan = planned({"input": "hi", "tools": [strict], "stream": True}, "messages", "responses")
    reply = claudes_reply(Turn(Call("lookup", {"a": 1})), stop_reason="schema_enforcement_failed")
    assert b"output_item.done" not in plan.pipeline.feed(reply)
    with pytest.raises(GatewayError, match="keep to the schema"):
        plan.pipeline.close()


def test_claudes_reason_for_a_refusal_reaches_the_client():
    plan = planned({"messages": [user("hi")], "stream": True}, "messages", "chat")
    details = {"explanation": "Not this topic."}
    reply = claudes_reply(Turn(Text("a")), stop_reason="refusal", stop_details=details)
    assert b'"refusal":"Not this topic."' in through(plan, reply)


def test_a_refusal_in_place_of_a_structured_answer_stays_a_refusal():
    refusal = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    plan = planned(REQUESTS["chat"], "responses", "chat")
    (choice,) = json.loads(plan.pipeline.whole(json.dumps({"output": [refusal]}).encode()))[
        "choices"
    ]
    assert (choice["message"]["refusal"], choice["message"]["content"]) == ("No.", None)
    plan = planned(REQUESTS["responses"], "chat", "responses")
    reply = {"choices": [{"message": {"refusal": "No."}}]}
    (item,) = json.loads(plan.pipeline.whole(json.dumps(reply).encode()))["output"]
    assert item["content"] == refusal["content"]


@pytest.mark.parametrize(
    "ending",
    [
        {"type": "error", "error": {"code": "content_filter", "message": "Blocked."}},
        {
            "type": "error",
            "error": {"type": "server_error", "code": "ResponsibleAIPolicyViolation"},
        },
        {"type": "response.failed", "response": {"error": {"code": "content_policy_violation"}}},
        {"type": "response.failed", "response": {"content_filters": [{"blocked": True}]}},
        {"type": "response.incomplete", "response": {"content_filters": [{"blocked": True}]}},
    ],
)
def test_codex_is_told_of_every_filtered_reply_in_the_way_that_it_does_not_repeat(ending):
    body = {"input": "hi", "stream": True}
    plan = planned(body, "responses", "responses", originator="codex_cli_rs")
    with pytest.raises(GatewayError) as failure:
        through(plan, frames([{"type": "response.output_text.delta"}, ending], "responses"))
    assert not failure.value.transient
    asked = request("responses", body, {"originator": "codex_cli_rs"})
    *_, failed = events_in(render_failure(failure.value, asked, b"", b"").splitlines())
    assert failed["response"]["error"]["code"] == "invalid_prompt"
