"""Schemas that OpenAI enforces, and that are past Claude's limits."""

import json

import pytest
from desk import Desk, request
from foundry import Text, Turn
from foundry.claude_rules import claude_error

from afclaude_translation.messages.upstream import FenceRemover

NULLABLE = {"anyOf": [{"type": "string"}, {"type": "null"}]}
TOO_MANY_TOOLS = "Too many strict tools (24). The maximum number of strict tools supported is 20."
TOO_MANY_UNIONS = (
    "Schemas contains too many parameters with union types (18 parameters with type arrays or "
    "anyOf). Reduce the number of nullable or union-typed parameters (limit: 16 parameters)."
)
TOO_MANY_OPTIONAL = "Schemas contains too many optional parameters (30). Reduce them (limit: 24)."


def form(count, field=NULLABLE, is_required=True):
    properties = {f"box_{number}": field for number in range(count)}
    required = list(properties) if is_required else []
    closed = {"required": required, "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def asking(answer=None, tools=(), **fields):
    body = {"input": "hi", "tools": [], **fields}
    for number, schema in enumerate(tools):
        tool = {"type": "function", "name": f"t{number}", "parameters": schema, "strict": True}
        body["tools"].append(tool)
    if answer:
        body["text"] = {"format": {"type": "json_schema", "name": "a", "schema": answer}}
    return request("responses", body)


def strict_tools(seen):
    return [tool for tool in seen.tools.values() if tool.get("strict")]


def enforced(seen):
    return json.dumps([seen.body.get("output_config"), strict_tools(seen)])


def claude_with_16_unions(words=TOO_MANY_UNIONS):
    desk = Desk("messages")
    desk.refuse_when(lambda seen: enforced(seen).count("anyOf") > 16, claude_error(words))
    return desk


def test_only_the_tools_past_the_limit_are_not_strict():
    desk = Desk("messages")
    desk.refuse_when(lambda seen: len(strict_tools(seen)) > 20, claude_error(TOO_MANY_TOOLS))
    for count, strict in [(24, 20), (1, 1), (22, 20)]:
        seen = desk.deliver(asking(tools=[form(0)] * count))
        assert (len(seen.tools), len(strict_tools(seen))) == (count, strict)
    assert desk.refusals == 1


@pytest.mark.parametrize("words", [TOO_MANY_UNIONS, "The compiled grammar is too large", "No."])
def test_a_large_form_is_asked_for_in_words_and_a_small_one_is_still_enforced(words):
    desk = claude_with_16_unions(words)
    for _ in range(4):
        seen = desk.deliver(asking(form(18), [form(1)], reasoning={"effort": "high"}))
        assert "box_17" in json.dumps(seen.body["system"])
    assert len(strict_tools(seen)) == 1
    assert "format" in desk.deliver(asking(form(2))).body["output_config"]


def test_the_answer_and_the_tools_share_one_limit():
    seen = claude_with_16_unions().deliver(asking(form(10), [form(4), form(4), form(2)]))
    assert "format" in seen.body["output_config"]
    assert [tool["name"] for tool in strict_tools(seen)] == ["t0", "t2"]


def test_optional_fields_are_counted_too():
    desk = Desk("messages")
    desk.refuse_when(lambda seen: len(strict_tools(seen)) > 2, claude_error(TOO_MANY_OPTIONAL))
    seen = desk.deliver(asking(tools=[form(10, {"type": "string"}, is_required=False)] * 3))
    assert len(strict_tools(seen)) == 2


@pytest.mark.parametrize("stream", [True, False])
def test_an_answer_in_a_fence_comes_back_as_json(stream):
    turn = Turn(Text('```json\n{"box_0": null}\n```'))
    data = claude_with_16_unions().exchange(asking(form(18), stream=stream), turn)
    assert b"box_0" in data
    assert b"`" not in data
    assert b"```" in Desk("messages").exchange(asking(stream=stream), turn)


@pytest.mark.parametrize(
    "text, wanted",
    [
        ('\n```JSON\n{"a": "``` b "}\n```\n', '{"a": "``` b "}'),
        ("```\n[1]```", "[1]"),
        (' {"a": "```"} ', None),
        ("```python\nx\n```", None),
        ("``", None),
    ],
)
def test_only_a_fence_around_json_is_removed_however_the_text_is_cut(text, wanted):
    for size in range(1, len(text) + 1):
        fence = FenceRemover()
        pieces = [fence.take(text[start : start + size]) for start in range(0, len(text), size)]
        assert "".join(pieces) + fence.close() == (wanted or text)
