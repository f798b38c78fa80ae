"""What a translated request carries, changes and refuses."""

import json

import pytest
from desk import DIALECTS, Desk, messages, planned, request
from foundry import Call, Text, Thought, Turn
from wire import IMAGE, PDF, THINK, assistant, result, tool, use, user

from afclaude_translation import planner, signatures
from afclaude_translation.errors import GatewayError
from afclaude_translation.signatures import ReasoningCache

bridges = pytest.mark.parametrize("route", ["chat", "responses"])
CHAT = {"messages": [{"role": "user", "content": "hi"}]}
CHAT_TOOL = {
    "type": "function",
    "function": {"name": "lookup", "parameters": {"type": "object", "properties": {}}},
}
THINKS_THEN_CALLS = Turn(
    Thought("hmm"), Text("Looking.", phase="commentary"), Call("lookup", {"key": "k"}, "call_1")
)


def sent(*args, **options):
    """Returns the body that would go to the deployment. The arguments are those of `planned`."""
    return planned(*args, **options).upstream.body


def test_an_unchanged_request_is_forwarded_as_its_own_bytes():
    asked = request("messages", messages("é"))._replace(raw=b'{ "as":  "typed" }')
    assert planner.make_plan(asked, planner.Destination("messages", "asked", "i")).data == asked.raw


def test_the_clients_credentials_stay_behind():
    headers = {"authorization": "Bearer mine", "x-api-key": "mine", "anthropic-beta": "a, b"}
    to_claude = planned(messages("a"), "messages", **headers)
    assert to_claude.headers == {"anthropic-version": "2023-06-01", "anthropic-beta": "a,b"}
    to_chat = planned(messages("a"), "chat", **headers)
    assert to_chat.headers == {}


@pytest.mark.parametrize(
    "policy, betas", [("strip", None), ("passthrough", "theirs"), ("x, y", "x,y")]
)
def test_fixed_policies(policy, betas):
    asked = request("messages", messages("a", surplus=1), {"anthropic-beta": "theirs"})
    plan = planner.make_plan(asked, planner.Destination("messages", "d", "i", policy, "strict"))
    assert plan.headers.get("anthropic-beta") == betas
    assert "surplus" not in plan.upstream.body


@pytest.mark.parametrize(
    "choice, on_chat, on_responses",
    [
        ({"type": "any"}, "required", "required"),
        ({"type": "none"}, "none", "none"),
        (
            {"type": "tool", "name": "lookup"},
            {"type": "function", "function": {"name": "lookup"}},
            {"type": "function", "name": "lookup"},
        ),
    ],
)
def test_tool_choice_there_and_back(choice, on_chat, on_responses):
    body = messages("a", tools=[tool()], tool_choice=choice)
    for route, expected in (("chat", on_chat), ("responses", on_responses)):
        there = sent(body, route)
        assert there["tool_choice"] == expected
        back = sent(there, "messages", route)
        assert back["tool_choice"] == choice


@bridges
def test_a_system_message_keeps_its_place_but_never_splits_a_call_from_its_result(route):
    system = {"role": "system", "content": "Be brief."}
    seen = Desk(route).ask("a", assistant(use("c")), system, user(result("c")))
    roles = [item.get("role", "call") for item in seen.history[2:]]
    result_role = "tool" if route == "chat" else "call"  # on Responses, a result has no role
    assert roles == [result_role, "system"]


@bridges
def test_the_billing_line_does_not_spoil_the_cache(route):
    def sent_with(mark):
        system = f"x-anthropic-billing-header: cch={mark};\nRules."
        return sent(messages("a", system=system, metadata={"user_id": "u" * 170}), route)

    first = sent_with("aaaaa")
    second = sent_with("bbbbb")
    assert first == second
    assert "Rules." in json.dumps(first)
    assert len(first["prompt_cache_key"]) <= 64


@bridges
def test_failed_empty_and_pictured_results(route):
    calls = assistant(use("a"), use("b"), use("c"))
    failed = result("a", "denied") | {"is_error": True}
    empty = result("b", [])
    pictured = result("c", [IMAGE, PDF])
    seen = Desk(route).ask("go", calls, user(failed, empty, pictured))
    assert seen.results[:2] == ['"The tool call failed.\\n\\ndenied"', '"(no output)"']
    assert len(seen.images) == 1
    assert len(seen.files) == 1


def test_a_schema_is_repaired_only_where_it_is_a_schema():
    bad = "^\\p{L}+$"
    properties = {
        "pattern": {"type": "string", "pattern": bad, "default": {"pattern": bad}},
        "ok": {"pattern": "^a$"},
    }
    body = messages("a", tools=[tool(schema={"type": "object", "properties": properties})])
    (offered,) = sent(body, "responses")["tools"]
    expected = properties | {"pattern": {"type": "string", "default": {"pattern": bad}}}
    assert offered["parameters"]["properties"] == expected
    assert offered["strict"] is False


@bridges
def test_names_that_share_their_first_64_characters_come_back_whole(route):
    names = ["n" * 70 + "a", "n" * 70 + "b"]
    desk = Desk(route)
    asked = request("messages", messages("a", tools=[tool(name) for name in names]))
    short_names = desk.deliver(asked).tools
    calls = [Call(short_name, {}) for short_name in short_names]
    reply = json.loads(desk.exchange(asked, Turn(*calls)))
    assert [block["name"] for block in reply["content"]] == names


@pytest.mark.parametrize(
    "route, name",
    [("responses", "cedar"), ("responses", "delta"), ("messages", "amber"), ("chat", "flint")],
)
def test_reasoning_and_phase_return_to_their_issuer_alone(route, name):
    asked = request("messages", messages("a", tools=[tool()], **THINK))
    first = json.loads(Desk("responses", "cedar").exchange(asked, THINKS_THEN_CALLS))
    history = ["a", assistant(*first["content"]), user(result("call_1"))]
    seen = Desk(route, name).ask(*history, tools=[tool()])
    is_issuer = name == "cedar"
    has_reasoning = "sealedcedar" in seen.flat
    has_phase = '"phase": "commentary"' in seen.flat
    assert has_reasoning == is_issuer
    assert has_phase == is_issuer
    assert "afclaude1" not in seen.flat
    assert "Looking." in seen.flat


def test_signatures_of_format_1_stay_readable():
    issuer = "0123456789abcdef"
    stored = "afclaude1.0123456789abcdef.eyJpZCI6InJzXzEiLCJlbmNyeXB0ZWQiOiJnQUFBIn0="
    assert signatures.decode_signature(issuer, stored) == {"id": "rs_1", "encrypted": "gAAA"}
    assert signatures.decode_signature(issuer, stored[:-9]) == {}


@pytest.mark.parametrize("echoes, remembers", [(True, False), (False, True), (False, False)])
def test_claudes_thinking_returns_from_a_chat_client_or_is_turned_off(echoes, remembers):
    desk = Desk("messages")
    reasoning_cache = ReasoningCache()
    body = CHAT | {"tools": [CHAT_TOOL], "reasoning_effort": "high"}
    reply = json.loads(
        desk.exchange(request("chat", body, reasoning_cache=reasoning_cache), THINKS_THEN_CALLS)
    )
    message = reply["choices"][0]["message"]
    if not echoes:
        message = {key: message[key] for key in ("role", "content", "tool_calls")}
    if not remembers:
        reasoning_cache = None
    answer = {"role": "tool", "tool_call_id": "call_1", "content": "found"}
    history = [*CHAT["messages"], message, answer]
    seen = desk.deliver(
        request("chat", body | {"messages": history}, reasoning_cache=reasoning_cache)
    )
    can_return = echoes or remembers
    is_thinking_on = "thinking" in seen.body
    has_the_thought = len(seen.parts("thinking")) == 1
    assert is_thinking_on == can_return
    assert has_the_thought == can_return


def test_claudes_thinking_returns_from_a_responses_client():
    desk = Desk("messages")
    body = {"input": "a", "reasoning": {"effort": "high"}}
    reply = json.loads(desk.exchange(request("responses", body), THINKS_THEN_CALLS))
    answer = {"type": "function_call_output", "call_id": "call_1", "output": "found"}
    items = [*CHAT["messages"], *reply["output"], answer]
    seen = desk.deliver(request("responses", body | {"input": items}))
    assert seen.history[1]["content"][0]["thinking"] == "hmm"


def test_claude_gets_cache_breakpoints():
    roles = ("system", "user", "assistant", "user", "assistant", "user")
    history = [{"role": role, "content": "words"} for role in roles]
    body = sent({"messages": history}, "messages", "chat")
    assert "cache_control" in body["system"][-1]
    marked = ["cache_control" in message["content"][-1] for message in body["messages"]]
    assert marked == [False, False, True, False, True]


@pytest.mark.parametrize("route", ["messages", "chat"])
def test_codexs_namespaces_and_free_form_tools(route):
    inner = {"type": "function", "name": "find", "parameters": {"type": "object", "properties": {}}}
    tools = [
        {"type": "namespace", "name": "docs", "tools": [inner]},
        {"type": "custom", "name": "apply_patch"},
        {"type": "web_search"},
    ]
    asked = request("responses", {"input": "a", "tools": tools})
    turn = Turn(Call("docs__find", {}), Call("apply_patch", {"input": "*** Begin\n"}))
    reply = json.loads(Desk(route).exchange(asked, turn))
    found, patch = reply["output"]
    assert found["namespace"] == "docs"
    assert found["name"] == "find"
    assert patch["type"] == "custom_tool_call"
    assert patch["input"] == "*** Begin\n"


def test_an_empty_namespace_description_is_filled_also_inside_the_input():
    namespace = {"type": "namespace", "name": "ns", "description": "", "tools": []}
    item = {"type": "additional_tools", "tools": [namespace]}
    body = sent({"input": [item]}, "responses", "responses")
    assert body["input"][0]["tools"][0]["description"] == "ns"


def test_a_history_that_another_gateway_spoiled_is_repaired_for_claude():
    calls = assistant("", use("fn.read:0"), use("fn.read.0"))
    results = user(result("fn.read:0"), result("fn.read.0"))
    desk = Desk("messages")
    seen = desk.ask("a", calls, results)
    call_ids = {block["id"] for block in seen.parts("tool_use")}
    assert len(call_ids) == 2
    assert not desk.refusals


@pytest.mark.parametrize("route", DIALECTS)
def test_a_json_schema_reaches_every_route(route):
    schema = {
        "type": "object",
        "properties": {"tide": {"type": "string"}},
        "required": ["tide"],
        "additionalProperties": False,
    }
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema, "strict": True}}
    seen = Desk(route).deliver(request("chat", CHAT | {"response_format": wanted}))
    assert f'"schema": {json.dumps(schema)}' in seen.flat


@pytest.mark.parametrize(
    "dialect, body, route, named",
    [
        ("chat", CHAT | {"n": 2}, "messages", "'n'"),
        ("chat", CHAT | {"logprobs": True}, "responses", "'logprobs'"),
        ("chat", {"messages": [user({"type": "input_audio"})]}, "messages", "input_audio"),
        (
            "responses",
            {"input": "a", "previous_response_id": "resp_1"},
            "chat",
            "previous_response_id",
        ),
        (
            "responses",
            {"input": "a", "include": ["message.output_text.logprobs"]},
            "chat",
            "logprobs",
        ),
        (
            "responses",
            {"input": "a", "tools": [{"type": "file_search"}]},
            "messages",
            "file_search",
        ),
        (
            "messages",
            messages("a", tools=[{"type": "web_search_20250305", "name": "web_search"}, tool()]),
            "chat",
            "Web search",
        ),
        ("messages", messages("a", mcp_servers=[{}]), "responses", "mcp_servers"),
        (
            "messages",
            messages(user({"type": "image", "source": {"type": "file"}})),
            "chat",
            "'file'",
        ),
        (
            "messages",
            messages(user({"type": "text", "text": 1})),
            "chat",
            "'text' must be a string",
        ),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(dialect, body, route, named):
    with pytest.raises(GatewayError, match=named) as refusal:
        planned(body, route, dialect)
    assert refusal.value.status == 400


def test_a_root_reference_of_any_depth_is_followed():
    schema = {
        "$ref": "#/components/schemas/A",
        "components": {"schemas": {"A": tool()["input_schema"]}},
    }
    body = sent(messages("a", tools=[tool(schema=schema)]), "responses")
    assert list(body["tools"][0]["parameters"]["properties"]) == ["key", "page"]


def test_an_empty_last_message_does_not_become_a_prefill():
    history = [
        *CHAT["messages"],
        {"role": "assistant", "content": "a"},
        {"role": "user", "content": ""},
    ]
    assert sent({"messages": history}, "messages", "chat")["messages"][-1]["role"] == "user"


def test_json_mode_on_responses_is_asked_for_in_the_input():
    body = sent(CHAT | {"response_format": {"type": "json_object"}}, "responses", "chat")
    assert "JSON" in json.dumps(body["input"])


def test_the_token_estimate_errs_high_and_counts_tools():
    def counted(**fields):
        asked = request("count_tokens", messages("word " * 1000, **fields))
        return json.loads(planner.count_tokens(asked))["input_tokens"]

    assert 1000 < counted() < counted(tools=[tool()]) < 2000


@pytest.mark.parametrize(
    "policy, sent", [("auto", "one,two"), ("strip", None), ("three, four", "three,four")]
)
def test_the_setting_for_beta_flags(policy, sent):
    destination = planner.Destination("messages", "deployed", "issuer", policy)
    asked = request("messages", messages("hi"), {"anthropic-beta": "one, two"})
    assert planner.make_plan(asked, destination).headers.get("anthropic-beta") == sent


@pytest.mark.parametrize("route", ["messages", "responses"])
def test_a_chat_clients_file_reaches_a_translated_route(route):
    file = {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0x"}
    body = {"messages": [{"role": "user", "content": [{"type": "file", "file": file}]}]}
    assert b"JVBERi0x" in planned(body, route, "chat").data
