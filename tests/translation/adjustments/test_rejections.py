"""Each known wording of a refusal, and the one change that answers it."""

import json

import pytest
from desk import Desk, messages, request
from wire import THINK, assistant, result, tool, use, user

from afclaude_translation import planner
from afclaude_translation.adjustments import actions
from afclaude_translation.adjustments.actions import Adjustment
from afclaude_translation.errors import GatewayError, parse_error_response
from afclaude_translation.model import UpstreamRequest

GONE = object()  # marks a field that the repair removes
FUNCTION = {"type": "function", "function": {"name": "f", "description": "d" * 2000}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
CALLED = [
    {"role": "assistant", "tool_calls": [{"id": "c" * 50}]},
    {"role": "tool", "tool_call_id": "c" * 50},
]
REASONED = {"input": [{"type": "reasoning", "id": "rs_1"}, {"type": "message", "id": "msg_1"}]}
UNREASONED = {"input": [{"type": "message"}]}
WITH_TOOLS = (
    "Function tools with reasoning_effort are not supported for x in /v1/chat/completions. "
)
TOO_LONG = (
    "Invalid '{}': string too long. Expected a string with maximum length {}, "
    "but got a string with length 99 instead."
)
EXTRA = "Extra inputs are not permitted"
NOT_WITH_MODEL = "Unsupported parameter: '{}' is not supported with this model."


def repaired(route, body, refusal, status=400, betas=(), headers=None):
    """Returns the request as it is after a refusal, and the adjustments that made it so."""
    if isinstance(refusal, str):
        refusal = {"error": {"message": refusal}}
    error = parse_error_response(status, json.dumps(refusal).encode())
    error.take_headers(headers or {})
    draft = UpstreamRequest(route, body, betas)
    learned = planner.find_adjustments(error, draft, planner.Destination(route, "d", "i"), [])
    for adjustment in learned:
        draft = actions.apply(adjustment, draft)
    return draft, learned


# Each row: the route, the refusal, the request's fields, and those fields after the repair.
WORDINGS = [
    (
        "chat",
        {"error": {"message": "Not known.", "code": "unknown_parameter", "param": "seed"}},
        {"seed": 1},
        {"seed": GONE},
    ),
    (
        "messages",
        "tools.0.custom: For 'integer' type, properties maximum, minimum are not supported",
        {"tools": [{"name": "a", "input_schema": {"type": "integer", "minimum": 1, "maximum": 9}}]},
        {"tools": [{"name": "a", "input_schema": {"type": "integer"}}]},
    ),
    (
        "messages",
        "safeguards: Extra inputs are not permitted",
        {"safeguards": []},
        {"safeguards": GONE},
    ),
    (
        "messages",
        "system.0.cache_control.ephemeral.scope: Extra inputs are not permitted",
        {"system": [{"cache_control": {"type": "ephemeral", "scope": "global"}}]},
        {"system": [{"cache_control": {"type": "ephemeral"}}]},
    ),
    (
        "messages",
        "tools.0.custom.eager_input_streaming: Extra inputs are not permitted",
        {"tools": [{"name": "a", "eager_input_streaming": True}]},
        {"tools": [{"name": "a"}]},
    ),
    (
        "messages",
        "code_execution not supported in your workspace.",
        {"tools": [{"type": "code_execution_20250825"}, {"name": "a"}]},
        {"tools": [{"name": "a"}]},
    ),
    (
        "messages",
        "The requested features are not available for Azure AI Foundry workspaces: "
        "structured_outputs",
        {"tools": [{"name": "a", "strict": True}]},
        {"tools": [{"name": "a"}]},
    ),
    (
        "messages",
        "tool_search_server, tool_search not supported in your workspace.",
        {"tools": [{"type": "tool_search_tool_regex"}, {"name": "a", "defer_loading": True}]},
        {"tools": [{"name": "a"}]},
    ),
    (
        "messages",
        "output_format: This field is deprecated. Use 'output_config.format' instead.",
        {"output_format": {"type": "json_schema"}},
        {"output_format": GONE, "output_config": {"format": {"type": "json_schema"}}},
    ),
    (
        "messages",
        '"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive"',
        {"thinking": {"type": "enabled", "budget_tokens": 2000}},
        {"thinking": {"type": "adaptive"}},
    ),
    (
        "messages",
        "adaptive thinking is not supported on this model",
        {"max_tokens": 4000, "thinking": {"type": "adaptive"}},
        {"thinking": {"type": "enabled", "budget_tokens": 3000}},
    ),
    (
        "messages",
        "role 'system' is not supported on this model",
        {"messages": [user("a"), {"role": "system", "content": "b"}]},
        {"messages": [user("a"), {"role": "user", "content": "b"}]},
    ),
    (
        "messages",
        "This model does not support the effort parameter.",
        {"output_config": {"effort": "high"}},
        {"output_config": GONE},
    ),
    (
        "chat",
        WITH_TOOLS + "Please use /v1/responses instead.",
        {"tools": [FUNCTION], "reasoning_effort": "high"},
        {"reasoning_effort": "none"},
    ),
    (
        "chat",
        WITH_TOOLS + "Set reasoning_effort to 'none'.",
        {"tools": [FUNCTION]},
        {"reasoning_effort": "none"},
    ),
    (
        "chat",
        NOT_WITH_MODEL.format("max_tokens"),
        {"max_tokens": 9},
        {"max_tokens": GONE, "max_completion_tokens": 9},
    ),
    (
        "chat",
        {"detail": [{"loc": ["body", "max_completion_tokens"], "msg": EXTRA}]},
        {"max_completion_tokens": 9},
        {"max_tokens": 9, "max_completion_tokens": GONE},
    ),
    (
        "chat",
        {
            "message": {
                "detail": [{"loc": ["body", "messages", 0, "reasoning_content"], "msg": EXTRA}]
            }
        },
        {"messages": [{"content": "a", "reasoning_content": "b"}]},
        {"messages": [{"content": "a"}]},
    ),
    (
        "chat",
        "max_tokens is too large: 20000. "
        "This model supports at most 16384 completion tokens, whereas you provided 20000.",
        {"max_completion_tokens": 20000},
        {"max_completion_tokens": 16384},
    ),
    (
        "responses",
        "Invalid 'max_output_tokens': integer below minimum value. "
        "Expected a value >= 16, but got 1 instead.",
        {"max_output_tokens": 1},
        {"max_output_tokens": 16},
    ),
    (
        "chat",
        "Unsupported value: 'temperature' does not support 0.2 with this model. "
        "Only the default (1) value is supported.",
        {"temperature": 0.2},
        {"temperature": GONE},
    ),
    ("responses", NOT_WITH_MODEL.format("top_p"), {"top_p": 0.2}, {"top_p": GONE}),
    (
        "chat",
        "Unsupported value: 'reasoning_effort' does not support 'max'. "
        "Supported values are: 'low', 'xhigh'.",
        {"reasoning_effort": "max"},
        {"reasoning_effort": "xhigh"},
    ),
    (
        "responses",
        "'none' is not supported with the 'gpt-5' model",
        {"reasoning": {"effort": "none"}},
        {"reasoning": {"effort": "minimal"}},
    ),
    (
        "chat",
        "Unrecognized request argument supplied: reasoning_effort",
        {"reasoning_effort": "low"},
        {"reasoning_effort": GONE},
    ),
    ("chat", "Unknown parameter: 'reasoning'.", {"reasoning": {}}, {"reasoning": GONE}),
    (
        "chat",
        "Extra parameters ['stream_options', 'seed'] are not allowed "
        "when extra-parameters is not set",
        {"stream_options": {}, "seed": 1},
        {"stream_options": GONE, "seed": GONE},
    ),
    (
        "chat",
        TOO_LONG.format("tools[0].function.description", 1024),
        {"tools": [FUNCTION]},
        {"tools": [{"type": "function", "function": {"name": "f", "description": "d" * 1024}}]},
    ),
    (
        "chat",
        "Unexpected role 'user' after role 'tool'",
        {"messages": [CALLED[1], user("a")]},
        {
            "messages": [
                CALLED[1],
                {"role": "assistant", "content": "I have the results."},
                user("a"),
            ]
        },
    ),
    (
        "responses",
        "Encrypted content is not supported with this model.",
        {"include": ["reasoning.encrypted_content"]},
        {"include": GONE},
    ),
    (
        "chat",
        "Model grok-4 does not support parameter reasoningEffort.",
        {"reasoning_effort": "low"},
        {"reasoning_effort": GONE},
    ),
    (
        "responses",
        "Unsupported value: 'low' is not supported with this model. Supported values are: 'high'.",
        {"reasoning": {"effort": "low"}},
        {"reasoning": {"effort": "high"}},
    ),
    (
        "chat",
        "reasoning_effort: Input should be 'low' or 'high'",
        {"reasoning_effort": "max"},
        {"reasoning_effort": "high"},
    ),
    (
        "responses",
        {
            "error": {
                "message": "'low' is not supported with the 'gpt-5.2-codex' model.",
                "param": "text.verbosity",
            }
        },
        {"text": {"verbosity": "low"}, "reasoning": {"effort": "low"}},
        {"text": GONE},
    ),
    (
        "chat",
        "This model's maximum context length is 32768 tokens. However, you requested 40000 tokens "
        "(5000 in the messages, 3000 in the functions, and 32000 in the completion).",
        {"max_tokens": 32000},
        {"max_tokens": 24768},
    ),
    (
        "chat",
        "This model's maximum context length is 32768 tokens "
        "and your request has 5000 input tokens",
        {"max_tokens": 32000},
        {"max_tokens": 27768},
    ),
    ("responses", "The encrypted content gAAA could not be verified.", REASONED, UNREASONED),
    (
        "responses",
        "The requested item was created under a different Azure OpenAI resource.",
        REASONED,
        UNREASONED,
    ),
    (
        "responses",
        "Item with id 'rs_1' not found. Items are not persisted when `store` is set to false.",
        REASONED,
        UNREASONED,
    ),
]


@pytest.mark.parametrize(
    "route, refusal, given, changed",
    WORDINGS,
    ids=[str(refusal)[:50] for _, refusal, _, _ in WORDINGS],
)
def test_a_refusal_changes_the_one_thing_that_it_names(route, refusal, given, changed):
    body = {"model": "d", "metadata": {"kept": "yes"}, **given}
    expected = {key: value for key, value in (body | changed).items() if value is not GONE}
    draft, _ = repaired(route, body, refusal)
    assert draft.body == expected


@pytest.mark.parametrize(
    "refusal, body",
    [
        (NOT_WITH_MODEL.format("tools"), {"tools": [FUNCTION]}),
        (NOT_WITH_MODEL.format("n"), {"n": 2}),
        ("messages.0.content: Extra inputs are not permitted", {"messages": [user("a")]}),
        ("web_search not supported in your workspace.", {"tools": [SEARCH]}),
        ("Unknown parameter: 'absent'.", {}),
    ],
)
def test_what_the_answer_depends_on_is_never_dropped(refusal, body):
    _, learned = repaired("chat", body, refusal)
    assert learned == []


@pytest.mark.parametrize(
    "route, refusal, mistaken, sound",
    [
        (
            "messages",
            f"messages.0.content.0.text.id: {EXTRA}",
            {"messages": [user({"type": "text", "text": "a", "id": "x"})]},
            {"messages": [assistant(use("c"))]},
        ),
        (
            "responses",
            "Unknown parameter: 'tools[0].strict'.",
            {"tools": [{"type": "web_search", "strict": False}]},
            {"tools": [{"type": "function", "strict": False}]},
        ),
        (
            "messages",
            "`temperature` and `top_p` cannot both be specified",
            {"temperature": 0, "top_p": 1},
            {"top_p": 1},
        ),
        (
            "chat",
            "'reasoning_effort' does not support 'High'.",
            {"reasoning_effort": "High"},
            {"reasoning_effort": "high"},
        ),
    ],
)
def test_one_requests_mistake_costs_later_requests_nothing(route, refusal, mistaken, sound):
    draft, learned = repaired(route, mistaken, refusal)
    assert draft.body != mistaken
    for adjustment in learned:
        if adjustment.lasting:
            later = actions.apply(adjustment, UpstreamRequest(route, sound))
            assert later.body == sound


def test_an_images_bytes_are_not_taken_for_tokens_of_the_quota():
    image = {"type": "image_url", "image_url": {"url": "A" * 395_000}}
    body = {"max_tokens": 32000, "messages": [user(image)]}
    headers = {"x-ratelimit-limit-tokens": "100000"}
    _, learned = repaired("chat", body, "Slow down.", 429, headers=headers)
    assert learned == []


@pytest.mark.parametrize("translated", [True, False])
def test_a_schema_that_only_the_other_vendor_enforces_is_asked_for_in_words(translated):
    body = {"output_config": {"format": {"type": "json_schema", "schema": {}}}}
    draft = UpstreamRequest("messages", body, translated=translated)
    error = GatewayError(
        "output_config.format.schema: 'additionalProperties' must be explicitly set to false"
    )
    learned = planner.find_adjustments(error, draft, planner.Destination("messages", "d", "i"), [])
    if translated:
        assert learned == [Adjustment("format_in_words", lasting=False)]
    else:
        assert learned == []


def test_a_refused_beta_takes_its_field_along_and_spares_the_others():
    refusal = (
        "Unexpected value(s) `context-management-2025-06-27`, `b` for the `anthropic-beta` header."
    )
    body = {"context_management": {}, "top_k": 1}
    betas = ("a", "context-management-2025-06-27", "b")
    draft, _ = repaired("messages", body, refusal, betas=betas)
    assert draft.betas == ("a",)
    assert draft.body == {"top_k": 1}


@pytest.mark.parametrize(
    "refusal, length",
    [
        ("Tool call id was ccc but must be a-z, A-Z, 0-9, with a length of 9.", 9),
        (TOO_LONG.format("messages[0].tool_calls[0].id", 40), 40),
    ],
)
def test_a_call_and_its_result_get_the_same_new_id(refusal, length):
    draft, _ = repaired("chat", {"messages": CALLED}, refusal)
    call, answer = draft.body["messages"]
    assert call["tool_calls"][0]["id"] == answer["tool_call_id"]
    assert len(answer["tool_call_id"]) == length


def test_a_format_that_cannot_be_enforced_is_asked_for_in_words():
    body = {
        "messages": [user("a")],
        "response_format": {"type": "json_schema", "json_schema": {"schema": {"title": "Tide"}}},
    }
    draft, _ = repaired("chat", body, NOT_WITH_MODEL.format("response_format"))
    assert "response_format" not in draft.body
    assert '{"title":"Tide"}' in draft.body["messages"][0]["content"]


@pytest.mark.parametrize("asked, lowered", [(32000, True), (1000, False)])
def test_only_a_429_that_waiting_cannot_fix_lowers_the_output_limit(asked, lowered):
    headers = {"x-ratelimit-limit-tokens": "10000"}
    draft, _ = repaired("chat", {"max_tokens": asked}, "Slow down.", 429, headers=headers)
    limit = draft.body["max_tokens"]
    is_lower = limit < asked
    assert is_lower == lowered
    assert 1000 <= limit < 10000


@pytest.mark.parametrize(
    "route, name",
    [("messages", "basalt"), ("responses", "ember"), ("chat", "cedar"), ("chat", "flint")],
)
def test_a_learned_adjustment_costs_no_further_refusal(route, name):
    desk = Desk(route, name)
    body = messages("a", tools=[tool()], max_tokens=64000, temperature=0.5, **THINK)
    asked = request("messages", body)
    desk.deliver(asked)
    refusals_at_first = desk.refusals
    assert refusals_at_first > 0
    desk.deliver(asked)
    assert desk.refusals == refusals_at_first


def test_a_bad_signature_teaches_nothing():
    desk = Desk("messages")
    thought = {"type": "thinking", "thinking": "x", "signature": "another's"}
    seen = desk.deliver(request("messages", messages("a", assistant(thought, "b"), "c")))
    assert seen.parts("thinking") == []
    assert desk.adjustments == []


def test_surplus_tools_go_from_the_end_and_are_named(caplog):
    names = [f"mcp__{number}" for number in range(130)] + ["Read"]
    tools = [tool(name) for name in names]
    history = ["a", assistant(use("c", "mcp__129")), user(result("c"))]
    seen = Desk("chat").ask(*history, tools=tools, tool_choice={"type": "tool", "name": "mcp__128"})
    assert list(seen.tools) == names[:125] + names[128:]
    assert "offered only 128 tools, and left out mcp__125, mcp__126, mcp__127" in caplog.text


def test_a_body_that_is_too_large_loses_the_older_half_of_its_images():
    images = [{"type": "image_url", "image_url": {"url": f"data:,{n}"}} for n in range(4)]
    history = [{"role": "user", "content": [image]} for image in images]
    draft, _ = repaired("chat", {"messages": history}, "Request Entity Too Large", 413)
    kinds = [message["content"][0]["type"] for message in draft.body["messages"]]
    assert kinds == ["text", "text", "image_url", "image_url"]
