"""The vendors' own SDKs against the running gateway, on every route."""

import json
import threading

import anthropic
import openai
import pytest
from foundry import Call, Refusal, Text, Thought, Turn
from open_responses import check_stream
from wire import THINK, events_in, result, tool, user

each_route = pytest.mark.parametrize("model", ["amber", "delta", "flint"])
both_ways = pytest.mark.parametrize("stream", [True, False], ids=["stream", "whole"])
FUNCTION = {"name": "lookup", "parameters": tool()["input_schema"], "strict": False}


def tool_loop(gateway):
    """Returns a prompt for which the model makes two calls, and then repeats their results."""

    def model(seen):
        if seen.results:
            return Turn(Text(" ".join(seen.results)))
        calls = [Call("lookup", {"key": "é"}), Call("lookup", {"key": "b"})]
        return Turn(Thought("hmm"), *calls, interleave=True)

    return gateway.foundry.script(model)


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
    calls = [block for block in first.content if block.type == "tool_use"]
    answers = [result(call.id, f"is-{call.input['key']}") for call in calls]
    second = ask([*history, {"role": "assistant", "content": first.content}, user(*answers)])
    assert first.model == model
    assert first.stop_reason == "tool_use"
    assert second.stop_reason == "end_turn"
    assert "is-é" in second.content[0].text
    assert "is-b" in second.content[0].text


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
    assert first.finish_reason == "tool_calls"
    calls = first.message.tool_calls
    history.append({"role": "assistant", "tool_calls": [call.model_dump() for call in calls]})
    for call in calls:
        key = json.loads(call.function.arguments)["key"]
        history.append({"role": "tool", "tool_call_id": call.id, "content": f"is-{key}"})
    assert "is-é" in ask(history).message.content


@each_route
@both_ways
def test_a_responses_tool_loop(gateway, model, stream):
    def ask(history):
        options = {
            "model": model,
            "input": history,
            "tools": [{"type": "function", **FUNCTION}],
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }
        if not stream:
            return gateway.openai.responses.create(**options)
        with gateway.openai.responses.stream(**options) as events:
            return events.get_final_response()

    history = [{"role": "user", "content": tool_loop(gateway)}]
    output = ask(history).output
    history += [item.model_dump(exclude_none=True, exclude={"parsed_arguments"}) for item in output]
    for call in output[1:]:  # the first item is the reasoning
        key = json.loads(call.arguments)["key"]
        answer = {"type": "function_call_output", "call_id": call.call_id, "output": f"is-{key}"}
        history.append(answer)
    assert "is-é" in ask(history).output_text


def test_chat_moves_to_responses_to_keep_its_effort_beside_tools(gateway):
    prompt = gateway.foundry.script(Turn(Text("done")))
    tools = [{"type": "function", "function": FUNCTION}]
    for _ in range(2):
        gateway.openai.chat.completions.create(
            model="cedar", messages=[user(prompt)], tools=tools, reasoning_effort="high"
        )
    accepted = gateway.foundry.accepted(prompt)
    assert len(accepted) == 2
    for seen in accepted:
        assert seen.route == "responses"
        assert seen.body["reasoning"]["effort"] == "high"


def test_azure_openai_needs_only_another_endpoint(gateway):
    client = openai.AzureOpenAI(azure_endpoint=gateway.url, api_key="unused", api_version="1")
    completion = client.chat.completions.create(model="amber", messages=[user("hi")])
    assert completion.choices[0].message.content == "OK"
    assert client.responses.create(model="flint", input="hi").output_text == "OK"
    assert client.embeddings.create(model="grove", input="a").data[0].embedding == [0.25, -0.5]
    assert "amber" in [model.id for model in client.models.list()]


def test_the_deployment_in_the_path_beats_the_model_in_the_body(gateway):
    client = openai.AzureOpenAI(
        azure_endpoint=gateway.url, azure_deployment="ember", api_key="unused", api_version="1"
    )
    prompt = gateway.foundry.script(Turn(Text("done")))
    client.chat.completions.create(model="cedar", messages=[user(prompt)])
    assert [seen.deployment for seen in gateway.foundry.accepted(prompt)] == ["ember"]


def test_anthropic_foundry_needs_only_another_endpoint(gateway):
    client = anthropic.AnthropicFoundry(base_url=f"{gateway.url}/anthropic", api_key="unused")
    message = client.messages.create(model="cedar", max_tokens=100, messages=[user("hi")])
    assert message.content[0].text == "OK"
    assert client.messages.count_tokens(model="amber", messages=[user("a")]).input_tokens == 4321


@pytest.mark.parametrize("model", ["amber", "flint"])
def test_a_broken_stream_fails_the_response_that_it_began(gateway, model):
    prompt = gateway.foundry.script(Turn(Text("a" * 200), cut=True))
    answer = gateway.call("/v1/responses", {"model": model, "input": prompt, "stream": True})
    assert answer.events[0]["type"] == "response.created"
    assert "ended before" in check_stream(answer.data)["error"]["message"]


def test_models_embeddings_and_token_counts(gateway):
    listed_for_openai = [model.id for model in gateway.openai.models.list()]
    listed_for_anthropic = [model.id for model in gateway.anthropic.models.list()]
    assert listed_for_openai == listed_for_anthropic
    assert gateway.openai.models.retrieve("Cedar").id == "cedar"
    with pytest.raises(openai.NotFoundError):
        gateway.openai.models.retrieve("absent")

    embeddings = gateway.openai.embeddings.create(model="grove", input="a")
    assert embeddings.data[0].embedding == [0.25, -0.5]

    counted = gateway.anthropic.messages.count_tokens(model="amber", messages=[user("a")])
    assert counted.input_tokens == 4321
    estimated = gateway.anthropic.messages.count_tokens(model="cedar", messages=[user("a")])
    assert 0 < estimated.input_tokens < 100


@each_route
def test_throttling_keeps_its_status_wait_and_request_id(gateway, model):
    throttled = Refusal(429, {"error": {"message": "Slow down."}}, {"retry-after-ms": "6500"})
    prompt = gateway.foundry.script(throttled)
    with pytest.raises(anthropic.RateLimitError, match="Slow down") as first:
        gateway.anthropic.messages.create(model=model, max_tokens=100, messages=[user(prompt)])
    with pytest.raises(openai.RateLimitError, match="Slow down") as second:
        gateway.openai.responses.create(model=model, input=prompt, stream=True)
    for error in (first.value, second.value):
        assert error.response.headers["retry-after"] == "7"
        assert error.request_id == "sim-request-id"


@each_route
def test_a_broken_stream_raises_in_each_sdk(gateway, model):
    prompt = gateway.foundry.script(Turn(Text("a" * 200), cut=True))
    history = [user(prompt)]
    options = {"model": model, "stream": True}
    with pytest.raises(anthropic.APIError, match="ended before"):
        list(gateway.anthropic.messages.create(max_tokens=100, messages=history, **options))
    with pytest.raises(openai.APIError, match="ended before"):
        list(gateway.openai.chat.completions.create(messages=history, **options))
    with pytest.raises(openai.APIError, match="ended before"):
        list(gateway.openai.responses.create(input=prompt, **options))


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
