"""Refusals that name no cause: the search, the narrowing, and what must never change."""

import json

import pytest
from desk import DIALECTS, Desk, request, unexplained
from foundry import Refusal
from foundry.server import front_door
from hypothesis import given
from hypothesis import strategies as st
from wire import IMAGE, THINK, assistant, result, tool, use, user

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

each_route = pytest.mark.parametrize("route", DIALECTS)
SCHEMA = {
    "type": "object",
    "properties": {"key": {"type": "string", "format": "uri", "maxLength": 9}},
}
THROTTLED = front_door(429, "RateLimitReached", "Slow down.", {"Retry-After": "0"})
BETAS = {"anthropic-beta": "effort-2025-11-24,context-management-2025-06-27"}
RICH_REQUESTS = {
    "messages": {
        "max_tokens": 1000,
        "system": [{"type": "text", "text": "Rules.", "cache_control": {"type": "ephemeral"}}],
        "messages": [user("hi")],
        "tools": [tool(schema=SCHEMA) | {"defer_loading": True, "eager_input_streaming": True}],
        "temperature": 0.5,
        "top_k": 5,
        "metadata": {"user_id": "u"},
        "service_tier": "auto",
        **THINK,
    },
    "chat": {
        "messages": [{"role": "system", "content": "Rules."}, user("hi")],
        "tools": [{"type": "function", "function": {"name": "lookup", "parameters": SCHEMA}}],
        "temperature": 0.5,
        "top_p": 0.5,
        "seed": 1,
        "presence_penalty": 1,
        "user": "u",
        "parallel_tool_calls": False,
        "metadata": {"team": "blue"},
    },
    "responses": {
        "instructions": "Rules.",
        "input": "hi",
        "tools": [{"type": "function", "name": "lookup", "parameters": SCHEMA, "strict": False}],
        "reasoning": {"effort": "high", "summary": "auto"},
        "prompt_cache_key": "k",
        "prompt_cache_retention": "24h",
        "truncation": "auto",
        "client_metadata": {"a": "b"},
    },
}
OPTIONAL = {
    "messages": """cache_control defer_loading eager_input_streaming temperature top_k metadata
        service_tier thinking effort effort-2025-11-24 context-management-2025-06-27 format
        maxLength""".split(),
    "chat": """temperature top_p seed presence_penalty parallel_tool_calls metadata format
        maxLength""".split(),
    "responses": """effort summary prompt_cache_key prompt_cache_retention truncation
        client_metadata format maxLength""".split(),
}


def features_of(seen):
    """Returns the optional fields and betas that a request holds."""
    flags = seen.headers.get("anthropic-beta", "").split(",")
    return {name for name in OPTIONAL[seen.route] if f'"{name}":' in seen.flat or name in flags}


def real_attempts(desk):
    """Returns what the deployment received, without the minimal requests."""
    return [seen for seen in desk.history if "Say OK." not in seen.flat]


def settle(desk, send, requests=12):
    """Sends until a request goes through at once, and returns what the deployment received."""
    for _ in range(requests):
        before = len(desk.history)
        send()
        assert len(desk.history) - before <= limits.ATTEMPTS
    assert len(desk.history) == before + 1
    return desk.seen


@each_route
@given(data=st.data())
def test_it_settles_on_a_request_that_lacks_only_what_is_refused(route, data):
    refused = data.draw(st.sets(st.sampled_from(OPTIONAL[route]), max_size=5))
    desk = Desk(route)
    desk.refuse_when(lambda seen: features_of(seen) & refused)
    asked = request(route, RICH_REQUESTS[route], BETAS)
    seen = settle(desk, lambda: desk.deliver(asked))
    assert features_of(seen) == set(OPTIONAL[route]) - refused
    for attempt in real_attempts(desk):
        assert "Rules." in attempt.flat
        assert list(attempt.tools) == ["lookup"]


@pytest.mark.parametrize(
    ("name", "route", "limit"),
    [
        ("amber", "messages", 32000),
        ("basalt", "messages", 32000),
        ("cedar", "responses", 32000),
        ("delta", "responses", 32000),
        ("ember", "responses", 16384),
        ("flint", "chat", 32000),
    ],
)
def test_the_route_and_the_request_are_found_with_every_reason_hidden(name, route, limit):
    desk = Desk("auto", name)
    desk.hides_reasons = True
    fields = {"tools": [tool()], "temperature": 0.2, "max_tokens": 32000, **THINK}
    seen = settle(desk, lambda: desk.ask("hi", **fields))
    assert seen.route == route
    assert seen.output_limit == limit
    has_temperature = "temperature" in seen.body
    takes_temperature = name not in ("cedar", "delta")
    assert has_temperature == takes_temperature
    has_effort = "effort" in seen.flat
    assert has_effort == desk.deployment.reasons


def test_a_limit_is_both_renamed_and_lowered_rather_than_left_out():
    desk = Desk("chat")
    desk.hides_reasons = True
    desk.deployment.output_cap = 4096
    seen = settle(desk, lambda: desk.ask("hi", max_tokens=128_000))
    assert seen.body["max_tokens"] == 4096


def test_an_effort_moves_to_the_nearest_level():
    desk = Desk("responses")
    desk.hides_reasons = True
    seen = settle(desk, lambda: desk.ask("hi", output_config={"effort": "max"}))
    assert seen.body["reasoning"]["effort"] == "xhigh"


@pytest.mark.parametrize(
    "is_refused",
    [
        lambda seen: len(seen.history[1]["tool_calls"][0]["id"]) != 9,
        lambda seen: "reasoning_content" not in seen.history[1],
        lambda seen: seen.history[-2]["role"] == "tool",
    ],
    ids=["call ids", "no reasoning", "a user after a tool"],
)
def test_another_form_of_the_history_is_a_candidate(is_refused, monkeypatch):
    monkeypatch.setattr("foundry.rules.check_chat_history", lambda messages: None)
    desk = Desk("chat", "ember")
    desk.refuse_when(lambda seen: len(seen.history) > 1 and is_refused(seen))
    history = ["go", assistant(use("toolu_0123456789")), user(result("toolu_0123456789"), "more")]
    seen = settle(desk, lambda: desk.ask(*history, tools=[tool()], temperature=0.5))
    assert len(desk.adjustments) == 1
    assert seen.body["temperature"] == 0.5


@each_route
@pytest.mark.parametrize("refusals", [[1, 1, 0, 1], [1, 0, 1], [1, 0] * 10, [1, 1, 0, 0, 1, 1]])
def test_refusals_by_chance_teach_nothing(route, refusals):
    desk = Desk(route)
    asked = request(route, RICH_REQUESTS[route], BETAS)
    before = desk.deliver(asked).body
    chances = list(refusals)
    desk.refuse_when(lambda seen: chances and chances.pop(0))
    assert settle(desk, lambda: desk.deliver(asked)).body == before
    assert desk.adjustments == []


@each_route
def test_a_hopeless_request_keeps_its_question_and_gets_the_first_refusal(route):
    desk = Desk(route, "ember" if route == "chat" else "")

    def refusal(seen):
        if "Rules." in seen.flat:
            return Refusal(400, {"error": {"message": f"No {len(desk.history)}."}})

    desk.rules.append(refusal)
    answer_format = {"format": {"type": "json_schema", "schema": SCHEMA | {"title": "Tide"}}}
    history = ["Earlier.", assistant("Answer."), user("What is this?", IMAGE)]
    with pytest.raises(GatewayError, match=r"^No 1\.$"):
        desk.ask(*history, system="Rules.", tools=[tool()], output_config=answer_format, top_p=0.5)
    assert 1 < len(desk.history) <= limits.ATTEMPTS
    for seen in real_attempts(desk):
        assert "Rules." in seen.flat
        assert "Earlier." in seen.flat
        assert seen.images
        assert seen.tools
        assert '"type": "json_schema"' in seen.flat
    assert not desk.adjustments
    assert not desk.known.suspects


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "No.", "code": "content_filter"}},
        {"error": {"message": "No.", "innererror": {"code": "ResponsibleAIPolicyViolation"}}},
        {"error": {"message": "No.", "type": "SafetyBlockedError"}},
        {"choices": [{"finish_reason": "content_filter"}]},
    ],
)
def test_a_filtered_prompt_is_sent_once(body):
    desk = Desk("chat")
    desk.refuse_when(lambda seen: True, Refusal(400, body))
    with pytest.raises(GatewayError) as refusal:
        desk.ask("hi", temperature=0.5)
    assert refusal.value.is_filtered
    assert len(desk.history) == 1


def test_throttling_is_no_evidence_and_the_clients_retry_goes_on_from_it():
    desk = Desk("responses")
    desk.refuse_when(lambda seen: len(desk.history) % 2 == 0, THROTTLED)
    desk.refuse_when(lambda seen: "format" in features_of(seen))
    asked = request("responses", RICH_REQUESTS["responses"])
    for _ in range(11):  # as Claude Code
        try:
            desk.deliver(asked)
            break
        except GatewayError as error:
            assert error.status == 429
    assert desk.seen.status == 200
    assert desk.adjustments == []


def test_a_prompt_far_past_the_window_is_too_long_at_once():
    desk = Desk("chat", "ember", Foundry__ContextWindow="2000")
    desk.refuse_when(lambda seen: True)
    with pytest.raises(GatewayError) as refusal:
        desk.ask("word " * 4000)
    assert refusal.value.overflow
    assert len(desk.history) == 1


def test_the_wording_of_an_error_does_not_close_a_route_that_answers():
    desk = Desk("openai", "ember")
    wrong_route = Refusal(400, {"error": {"message": "The requested operation is unsupported."}})
    desk.refuse_when(lambda seen: "temperature" in seen.body, wrong_route)
    assert desk.ask("hi", temperature=0.5).route == "responses"
    assert desk.known.unsupported_routes == []


def test_a_name_that_is_given_to_another_kind_of_model_is_followed():
    desk = Desk("auto", "cedar")
    desk.hides_reasons = True
    desk.ask("hi")
    desk.deployment = Desk("messages").deployment
    assert desk.ask("hi").route == "messages"


def test_an_experiment_never_lets_azure_store_the_conversation():
    desk = Desk("responses")
    desk.refuse_when(lambda seen: True, unexplained(422))
    with pytest.raises(GatewayError):
        desk.ask("hi", tools=[tool()], **THINK)
    assert {json.dumps(seen.body.get("store")) for seen in desk.history} == {"false"}


def test_the_user_is_told_what_stays_left_out(caplog):
    desk = Desk("responses")
    desk.hides_reasons = True
    settle(desk, lambda: desk.ask("hi", temperature=0.5))
    assert "For cedar, left out 'temperature'." in caplog.messages
