"""Reasoning that the gateway keeps for a Chat client is found only by its own conversation."""

import json

import pytest
from desk import Desk, request
from foundry import Call, Thought, Turn
from wire import user

from afclaude_translation.signatures import ReasoningCache

TOOLS = [{"type": "function", "function": {"name": "lookup", "parameters": {"type": "object"}}}]


class Conversation:
    """A Chat client that sends back only the standard fields."""

    def __init__(self, desk, cache, prompt, **fields):
        self.desk = desk
        self.cache = cache
        self.body = {"messages": [user(prompt)], "tools": TOOLS, "reasoning_effort": "high"}
        self.body |= fields

    def get_call(self, thought):
        turn = Turn(Thought(thought), Call("lookup", {}, id="call_0"))
        data = self.desk.exchange(request("chat", self.body, reasoning_cache=self.cache), turn)
        calls = json.loads(data)["choices"][0]["message"]["tool_calls"]
        self.body["messages"] += [
            {"role": "assistant", "tool_calls": calls},
            {"role": "tool", "tool_call_id": calls[0]["id"], "content": "found"},
        ]

    def send_result(self):
        return self.desk.deliver(request("chat", self.body, reasoning_cache=self.cache)).flat


@pytest.mark.parametrize(
    "difference",
    [{"prompt": "another question"}, {"user": "another person"}, {"prompt_cache_key": "another"}],
)
def test_conversations_with_the_same_call_id_each_get_their_own_reasoning(difference):
    desk = Desk("responses", "delta")
    cache = ReasoningCache()
    one = Conversation(desk, cache, "question")
    two = Conversation(desk, cache, **({"prompt": "question"} | difference))
    one.get_call("first plan")
    two.get_call("second plan")
    for conversation, own, other in ((one, "first", "second"), (two, "second", "first")):
        sent = conversation.send_result()
        assert f"{own} plan" in sent
        assert f"{other} plan" not in sent


def test_conversations_that_cannot_be_told_apart_get_none():
    desk = Desk("responses", "delta")
    cache = ReasoningCache()
    twins = [Conversation(desk, cache, "question") for _ in range(2)]
    twins[0].get_call("first plan")
    twins[1].get_call("second plan")
    assert [twin for twin in twins if " plan" in twin.send_result()] == []
