"""A client's own tool search, on models that have none."""

import pytest
from desk import Desk, messages, planned, request
from wire import assistant, result, tool, use, user

from afclaude_translation.tools import safe_name

DEFERRED = {"defer_loading": True}
OWN_TOOLS = [tool("Edit"), tool("ToolSearch"), tool("DeferredToolPlaceholder") | DEFERRED]
# Some are too long for OpenAI's APIs.
MCP_NAMES = [f"mcp__big__{'long' * 20 * (number % 2)}{number}" for number in range(190)]


@pytest.mark.parametrize("route", ["messages", "chat", "responses"])
def test_only_claude_gets_the_placeholder(route):
    plan = planned(messages("hi", tools=OWN_TOOLS), route)
    assert (b"DeferredToolPlaceholder" in plan.data) == (route == "messages")
    assert b"ToolSearch" in plan.data


def test_a_model_that_takes_128_tools_reaches_each_of_190():
    desk = Desk("chat")
    history = ["Go."]
    loaded = set()
    searches = [MCP_NAMES[at : at + 38] for at in range(0, 190, 38)]
    for number, found in enumerate([*searches, MCP_NAMES[:5]]):  # the last were left out by then
        references = [{"type": "tool_reference", "tool_name": name} for name in found]
        history += [
            assistant(use(f"s{number}", "ToolSearch")),
            user(result(f"s{number}", references)),
        ]
        loaded.update(found)
        offered = OWN_TOOLS + [tool(name) | DEFERRED for name in sorted(loaded)]
        seen = desk.ask(*history, tools=offered)
        assert {"Edit", "ToolSearch", *map(safe_name, found)} <= seen.tools.keys()
        assert all(f" {safe_name(name)} " in seen.results[-1] for name in found)
        for at, name in enumerate(found):
            call_id = f"c{number}-{at}"
            history += [assistant(use(call_id, name)), user(result(call_id))]
        assert desk.ask(*history, tools=offered).tools == seen.tools  # so the cache holds


def test_what_codex_finds_last_is_offered_too():
    def search(call_id, names):
        found = [{"type": "function", "name": name} for name in names]
        return [
            {"type": "tool_search_call", "call_id": call_id},
            {"type": "tool_search_output", "call_id": call_id, "tools": found},
        ]

    history = [user("Go."), *search("a", MCP_NAMES[:185]), *search("b", MCP_NAMES[185:])]
    body = {"input": history, "tools": [{"type": "tool_search", "execution": "client"}]}
    seen = Desk("chat").deliver(request("responses", body))
    assert {"tool_search", *map(safe_name, MCP_NAMES[185:])} <= seen.tools.keys()
