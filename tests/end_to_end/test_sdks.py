"""The vendors' own SDKs against the running gateway, on every route."""

import json
import threading

import anthropic
import openai
import pytest
from foundry import Call, Refusal, Text, Thought, Turn
from wire import THINK, events_in, result, tool, user

each_route = pytest.mark.parametrize("model", ["amber", "delta", "flint"])
both_ways = pytest.mark.parametrize("stream", [True, False], ids=["stream", "whole"])
FUNCTION = {"name": "lookup", "parameters": tool()["input_schema"], "strict": False}


def tool_loop(gateway):
    calls = Turn(
        Thought("hmm"), Call("lookup", {"key": "é"}), Call("lookup", {"key": "b"}), interleave=True
    )
    return gateway.foundry.script(
        lambda seen: Turn(Text(" ".join(seen.results))) if seen.results else calls
    )


@each_route
@both_ways
def test_a_messages_tool_loop(gateway, model, stream):
    def ask(history):
        options = {
            "model": model,
            "max_tokens": 2000,
            "messages": history,
            "tools": [tool()],
            **THINK,
        }
        if not stream:
            return gateway.anthropic.messages.create(**options)
        with gateway.anthropic.messages.stream(**options) as events:
            return events.get_final_message()

    history = [user(tool_loop(gateway))]
    first = ask(history)
    answers = [
        result(block.id, f"is-{block.input['key']}")
        for block in first.content
        if block.type == "tool_use"
    ]
    second = ask([*history, {"role": "assistant", "content": first.content}, user(*answers)])
    assert (first.model, first.stop_reason, second.stop_reason) == (model, "tool_use", "end_turn")
    assert "is-é" in second.content[0].text and "is-b" in second.content[0].text


@each_route
@both_ways
def test_a_chat_tool_loop(gateway, model, stream):
    def ask(history):
        options = {
            "model": model,
            "messages": history,
            "tools": [{"type": "function", "function": FUNCTION}],
        }
        if not stream:
            return gateway.openai.chat.completions.create(**options).choices[0]
        with gateway.openai.chat.completions.stream(**options) as events:
            return events.get_final_completion().choices[0]

    history = [{"role": "user", "content": tool_loop(gateway)}]
    first = ask(history)
    history.append(
        {
            "role": "assistant",
            "tool_calls": [call.model_dump() for call in first.message.tool_calls],
        }
    )
    for call in first.message.tool_calls:
        history.append(
            {
                "role": "tool",
                "tool_call_id": call.id,
                "content": "is-" + json.loads(call.function.arguments)["key"],
            }
        )
    assert first.finish_reason == "tool_calls" and "is-é" in ask(history).message.content


@each_route
@both_ways
def test_a_responses_tool_loop(gateway, model, stream):
    def ask(history):
        options = {
            "model": model,
            "input": history,
            "tools": [{"type": "function", **FUNCTION}],
            "store": False,
        }
        options["include"] = ["reasoning.encrypted_content"]
        if not stream:
            return gateway.openai.responses.create(**options)
        with gateway.openai.responses.stream(**options) as events:
            return events.get_final_response()

    history = [{"role": "user", "content": tool_loop(gateway)}]
    output = ask(history).output
    history += [item.model_dump(exclude_none=True, exclude={"parsed_arguments"}) for item in output]
    for call in output[1:]:
        history.append(
            {
                "type": "function_call_output",
                "call_id": call.call_id,
                "output": "is-" + json.loads(call.arguments)["key"],
            }
        )
    assert "is-é" in ask(history).output_text


def test_chat_moves_to_responses_to_keep_its_effort_beside_tools(gateway):
    prompt, tools = (
        gateway.foundry.script(Turn(Text("done"))),
        [{"type": "function", "function": FUNCTION}],
    )
    for _ in range(2):
        gateway.openai.chat.completions.create(
            model="cedar", messages=[user(prompt)], tools=tools, reasoning_effort="high"
        )
    assert [
        (seen.route, seen.body["reasoning"]["effort"]) for seen in gateway.foundry.accepted(prompt)
    ] == [("responses", "high")] * 2


def test_models_embeddings_and_token_counts(gateway):
    assert [model.id for model in gateway.openai.models.list()] == [
        model.id for model in gateway.anthropic.models.list()
    ]
    assert gateway.openai.models.retrieve("Cedar").id == "cedar"
    with pytest.raises(openai.NotFoundError):
        gateway.openai.models.retrieve("absent")
    assert gateway.openai.embeddings.create(model="grove", input="a").data[0].embedding == [
        0.25,
        -0.5,
    ]
    assert (
        gateway.anthropic.messages.count_tokens(model="amber", messages=[user("a")]).input_tokens
        == 4321
    )
    assert (
        0
        < gateway.anthropic.messages.count_tokens(model="cedar", messages=[user("a")]).input_tokens
        < 100
    )


@each_route
def test_throttling_keeps_its_status_wait_and_request_id(gateway, model):
    prompt = gateway.foundry.script(
        Refusal(429, {"error": {"message": "Slow down."}}, {"retry-after-ms": "6500"})
    )
    with pytest.raises(anthropic.RateLimitError, match="Slow down") as first:
        gateway.anthropic.messages.create(model=model, max_tokens=100, messages=[user(prompt)])
    with pytest.raises(openai.RateLimitError, match="Slow down") as second:
        gateway.openai.responses.create(model=model, input=prompt, stream=True)
    for error in (first.value, second.value):
        assert (error.response.headers["retry-after"], error.request_id) == ("7", "sim-request-id")


@each_route
def test_a_broken_stream_raises_in_each_sdk(gateway, model):
    prompt = gateway.foundry.script(Turn(Text("a" * 200), cut=True))
    with pytest.raises(anthropic.APIError, match="ended before"):
        list(
            gateway.anthropic.messages.create(
                model=model, max_tokens=100, messages=[user(prompt)], stream=True
            )
        )
    with pytest.raises(openai.APIError, match="ended before"):
        list(
            gateway.openai.chat.completions.create(
                model=model, messages=[user(prompt)], stream=True
            )
        )
    with pytest.raises(openai.APIError, match="ended before"):
        list(gateway.openai.responses.create(model=model, input=prompt, stream=True))


@each_route
def test_text_arrives_at_once_and_a_client_that_leaves_stops_the_bill(gateway, model):
    prompt = gateway.foundry.script(Turn(Text("a" * 200), gate=threading.Event()))
    with gateway.open("/v1/messages", gateway.body(prompt, model=model, stream=True)) as response:
        assert any(event["type"] == "content_block_delta" for event in events_in(response))
    assert gateway.foundry.accepted(prompt)[0].abandoned.wait(30)


def test_pings_fill_a_long_silence(gateway):
    gate = threading.Event()
    prompt = gateway.foundry.script(Turn(Text("a" * 200), gate=gate))
    with gateway.open("/v1/messages", gateway.body(prompt, model="cedar", stream=True)) as response:
        events = events_in(response)
        assert any(event["type"] == "ping" for event in events)
        gate.set()
        assert list(events)[-1] == {"type": "message_stop"}
