"""What a translated request carries, changes and refuses."""

import json

import pytest
from desk import DIALECTS, Desk, messages, planned, request
from foundry import Call, Text, Thought, Turn
from wire import IMAGE, PDF, THINK, assistant, result, tool, use, user

import afclaude_bridge as bridge
from afclaude_translation import signatures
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
    return planned(*args, **options).draft.body


def test_an_unchanged_request_is_forwarded_as_its_own_bytes():
    asked = request("messages", messages("é"))._replace(raw=b'{ "as":  "typed" }')
    assert bridge.plan(asked, bridge.Destination("messages", "asked", "i")).data == asked.raw


def test_the_clients_credentials_stay_behind():
    headers = {"authorization": "Bearer mine", "x-api-key": "mine", "anthropic-beta": "a, b"}
    assert planned(messages("a"), "messages", **headers).headers == {
        "anthropic-version": "2023-06-01",
        "anthropic-beta": "a,b",
    }
    assert planned(messages("a"), "chat", **headers).headers == {}


@pytest.mark.parametrize(
    "policy, betas", [("strip", None), ("passthrough", "theirs"), ("x, y", "x,y")]
)
def test_fixed_policies(policy, betas):
    asked = request("messages", messages("a", surplus=1), {"anthropic-beta": "theirs"})
    plan = bridge.plan(asked, bridge.Destination("messages", "d", "i", policy, "strict"))
    assert plan.headers.get("anthropic-beta") == betas and "surplus" not in plan.draft.body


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
        assert sent(body, route)["tool_choice"] == expected
        assert sent(sent(body, route), "messages", route)["tool_choice"] == choice


@bridges
def test_a_system_message_keeps_its_place_but_never_splits_a_call_from_its_result(route):
    body = messages(
        "a", assistant(use("c")), {"role": "system", "content": "Be brief."}, user(result("c"))
    )
    history = Desk(route).deliver(request("messages", body)).history
    assert [item.get("role", "call") for item in history[2:]] == [
        "tool" if route == "chat" else "call",
        "system",
    ]


@bridges
def test_the_billing_line_does_not_spoil_the_cache(route):
    first, second = (
        sent(
            messages(
                "a",
                system=f"x-anthropic-billing-header: cch={mark};\nRules.",
                metadata={"user_id": "u" * 170},
            ),
            route,
        )
        for mark in ("aaaaa", "bbbbb")
    )
    assert (
        first == second and "Rules." in json.dumps(first) and len(first["prompt_cache_key"]) <= 64
    )


@bridges
def test_failed_empty_and_pictured_results(route):
    results = user(
        result("a", "denied") | {"is_error": True}, result("b", []), result("c", [IMAGE, PDF])
    )
    seen = Desk(route).deliver(
        request("messages", messages("go", assistant(use("a"), use("b"), use("c")), results))
    )
    assert seen.results[:2] == ['"The tool call failed.\\n\\ndenied"', '"(no output)"']
    assert (len(seen.images), len(seen.files)) == (1, 1)


def test_a_schema_is_repaired_only_where_it_is_a_schema():
    bad = "^\\p{L}+$"
    properties = {
        "pattern": {"type": "string", "pattern": bad, "default": {"pattern": bad}},
        "ok": {"pattern": "^a$"},
    }
    (offered,) = sent(
        messages("a", tools=[tool(schema={"type": "object", "properties": properties})]),
        "responses",
    )["tools"]
    assert offered["parameters"]["properties"] == properties | {
        "pattern": {"type": "string", "default": {"pattern": bad}}
    }
    assert offered["strict"] is False


@bridges
def test_names_that_share_their_first_64_characters_come_back_whole(route):
    names = ["n" * 70 + "a", "n" * 70 + "b"]
    desk, asked = Desk(route), request("messages", messages("a", tools=list(map(tool, names))))
    turn = Turn(*(Call(short, {}) for short in desk.deliver(asked).tools))
    assert [block["name"] for block in json.loads(desk.exchange(asked, turn))["content"]] == names


@pytest.mark.parametrize(
    "route, name",
    [("responses", "cedar"), ("responses", "delta"), ("messages", "amber"), ("chat", "flint")],
)
def test_reasoning_and_phase_return_to_their_issuer_alone(route, name):
    first = json.loads(
        Desk("responses").exchange(
            request("messages", messages("a", tools=[tool()], **THINK)), THINKS_THEN_CALLS
        )
    )
    desk, body = (
        Desk(route, name),
        messages("a", assistant(*first["content"]), user(result("call_1")), tools=[tool()]),
    )
    seen = desk.deliver(request("messages", body))
    assert ["sealedcedar" in seen.flat, '"phase": "commentary"' in seen.flat] == [
        name == "cedar"
    ] * 2
    assert "afclaude1" not in seen.flat and "Looking." in seen.flat


def test_signatures_of_format_1_stay_readable():
    stored = "afclaude1.0123456789abcdef.eyJpZCI6InJzXzEiLCJlbmNyeXB0ZWQiOiJnQUFBIn0="
    assert signatures.decode_signature("0123456789abcdef", stored) == {
        "id": "rs_1",
        "encrypted": "gAAA",
    }
    assert signatures.decode_signature("0123456789abcdef", stored[:-9]) == {}


@pytest.mark.parametrize("echoes, remembers", [(True, False), (False, True), (False, False)])
def test_claudes_thinking_returns_from_a_chat_client_or_is_turned_off(echoes, remembers):
    desk, recall, body = (
        Desk("messages"),
        ReasoningCache(),
        CHAT | {"tools": [CHAT_TOOL], "reasoning_effort": "high"},
    )
    message = json.loads(desk.exchange(request("chat", body, recall=recall), THINKS_THEN_CALLS))[
        "choices"
    ][0]["message"]
    message = (
        message if echoes else {key: message[key] for key in ("role", "content", "tool_calls")}
    )
    history = [
        *CHAT["messages"],
        message,
        {"role": "tool", "tool_call_id": "call_1", "content": "found"},
    ]
    seen = desk.deliver(
        request("chat", body | {"messages": history}, recall=recall if remembers else None)
    )
    assert ["thinking" in seen.body, len(seen.parts("thinking")) == 1] == [echoes or remembers] * 2


def test_claudes_thinking_returns_from_a_responses_client():
    desk, body = Desk("messages"), {"input": "a", "reasoning": {"effort": "high"}}
    output = json.loads(desk.exchange(request("responses", body), THINKS_THEN_CALLS))["output"]
    items = [
        *CHAT["messages"],
        *output,
        {"type": "function_call_output", "call_id": "call_1", "output": "found"},
    ]
    assert (
        desk.deliver(request("responses", body | {"input": items})).history[1]["content"][0][
            "thinking"
        ]
        == "hmm"
    )


def test_claude_gets_cache_breakpoints():
    history = [
        {"role": role, "content": "words"}
        for role in ("system", "user", "assistant", "user", "assistant", "user")
    ]
    body = sent({"messages": history}, "messages", "chat")
    marked = [
        "cache_control" in content[-1]
        for content in (body["system"], *(turn["content"] for turn in body["messages"]))
    ]
    assert marked == [True, False, False, True, False, True]


@pytest.mark.parametrize("route", ["messages", "chat"])
def test_codexs_namespaces_and_free_form_tools(route):
    inner = {"type": "function", "name": "find", "parameters": {"type": "object", "properties": {}}}
    tools = [
        {"type": "namespace", "name": "docs", "tools": [inner]},
        {"type": "custom", "name": "apply_patch"},
        {"type": "web_search"},
    ]
    turn = Turn(Call("docs__find", {}), Call("apply_patch", {"input": "*** Begin\n"}))
    found, patch = json.loads(
        Desk(route).exchange(request("responses", {"input": "a", "tools": tools}), turn)
    )["output"]
    assert (found["namespace"], found["name"], patch["type"], patch["input"]) == (
        "docs",
        "find",
        "custom_tool_call",
        "*** Begin\n",
    )


def test_an_empty_namespace_description_is_filled_also_inside_the_input():
    item = {
        "type": "additional_tools",
        "tools": [{"type": "namespace", "name": "ns", "description": "", "tools": []}],
    }
    assert (
        sent({"input": [item]}, "responses", "responses")["input"][0]["tools"][0]["description"]
        == "ns"
    )


def test_a_history_that_another_gateway_spoiled_is_repaired_for_claude():
    body = messages(
        "a",
        assistant("", use("fn.read:0"), use("fn.read.0")),
        user(result("fn.read:0"), result("fn.read.0")),
    )
    desk = Desk("messages")
    assert (
        len({block["id"] for block in desk.deliver(request("messages", body)).parts("tool_use")})
        == 2
        and not desk.refusals
    )


@pytest.mark.parametrize("route", DIALECTS)
def test_a_json_schema_reaches_every_route(route):
    schema = {
        "type": "object",
        "properties": {"tide": {"type": "string"}},
        "required": ["tide"],
        "additionalProperties": False,
    }
    body = CHAT | {
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "a", "schema": schema, "strict": True},
        }
    }
    assert f'"schema": {json.dumps(schema)}' in Desk(route).deliver(request("chat", body)).flat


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
    assert list(
        sent(messages("a", tools=[tool(schema=schema)]), "responses")["tools"][0]["parameters"][
            "properties"
        ]
    ) == [
        "key",
        "page",
    ]


def test_an_empty_last_message_does_not_become_a_prefill():
    history = [
        *CHAT["messages"],
        {"role": "assistant", "content": "a"},
        {"role": "user", "content": ""},
    ]
    assert sent({"messages": history}, "messages", "chat")["messages"][-1]["role"] == "user"


def test_json_mode_on_responses_is_asked_for_in_the_input():
    assert "JSON" in json.dumps(
        sent(CHAT | {"response_format": {"type": "json_object"}}, "responses", "chat")["input"]
    )


def test_the_token_estimate_errs_high_and_counts_tools():
    def counted(**fields):
        return json.loads(
            bridge.count_tokens(request("count_tokens", messages("word " * 1000, **fields)))
        )["input_tokens"]

    assert 1000 < counted() < counted(tools=[tool()]) < 2000
