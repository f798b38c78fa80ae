"""Histories that a deployment refuses as they are. None may end the conversation for good."""

import json

import pytest
from desk import DIALECTS, Desk, messages, request
from foundry import Call, Refusal, Text, Thought, Turn
from foundry.rules import claude_error, openai_error
from wire import IMAGE, PDF, THINK, assistant, events_in, result, tool, use, user

from afclaude_translation.errors import GatewayError
from afclaude_translation.responses import compaction

each_route = pytest.mark.parametrize("route", DIALECTS)
FUNCTION = {"name": "lookup", "parameters": tool()["input_schema"]}
CHAT_TOOLS = [{"type": "function", "function": FUNCTION}]
NO_IMAGES = "Invalid content type. image_url is only supported by certain models."


def image(number):
    return {"type": "image", "source": IMAGE["source"] | {"data": f"AAA{number}"}}


def looking_at(*attachments):
    """Returns a history in which each attachment is the result of one tool call."""
    history = ["Look."]
    for number, attachment in enumerate(attachments):
        call_id = f"c{number}"
        history.append(assistant(use(call_id)))
        history.append(user(result(call_id, [attachment])))
    return history


@each_route
@pytest.mark.parametrize(
    "words",
    [
        "Exceeded maximum number of images (2) allowed in the request.",
        "Too many images in request. Max is 2.",
        "At most 2 image(s) may be provided in one request.",
    ],
)
def test_only_the_oldest_images_give_way_to_a_limit(route, words, caplog):
    desk = Desk(route)
    desk.refuse_when(lambda seen: len(seen.images) > 2, openai_error(words))
    seen = desk.ask(*looking_at(image(0), image(1), image(2)))
    assert "AAA0" not in seen.flat
    assert "AAA1" in seen.flat
    assert "AAA2" in seen.flat
    assert seen.flat.count("was left out here") == 1
    assert "replaced earlier images" in caplog.text


@each_route
def test_a_text_only_model_refuses_the_question_but_not_the_next_turn(route):
    desk = Desk(route)
    desk.refuse_when(lambda seen: seen.images, openai_error(NO_IMAGES))
    question = user("What is this?", IMAGE)
    with pytest.raises(GatewayError, match="only supported by certain models"):
        desk.ask(question)
    assert "What is this?" in desk.ask(question, assistant("I cannot see."), "Never mind.").flat
    assert "was left out here" in desk.ask(*looking_at(IMAGE)).flat


def test_only_the_image_that_a_refusal_points_to_is_replaced():
    desk = Desk("messages")
    words = "messages.4.content.0.tool_result.content.0.image.source.base64: image exceeds 5 MB"
    desk.refuse_when(lambda seen: "AAA1" in seen.flat, claude_error(words))
    assert "AAA0" in desk.ask(*looking_at(image(0), image(1))).flat
    assert desk.adjustments == []


def test_a_document_that_is_refused_gives_way():
    desk = Desk("chat")
    desk.refuse_when(lambda seen: seen.files, openai_error("File content is not supported."))
    assert "An attached document was left out" in desk.ask(*looking_at(PDF)).flat


def test_a_tool_result_that_is_too_long_is_cut():
    desk = Desk("responses")
    words = (
        "Invalid 'input[2].output': string too long. Expected a string with maximum length 2000."
    )
    desk.refuse_when(lambda seen: "x" * 2001 in seen.flat, openai_error(words))
    seen = desk.ask("go", assistant(use("c")), user(result("c", "x" * 5000)))
    assert len(seen.history[2]["output"]) == 2000
    assert "was left out" in seen.history[2]["output"]


def test_too_many_messages_make_the_client_compact():
    desk = Desk("chat")
    desk.refuse_when(lambda seen: True, openai_error("Invalid 'messages': array too long."))
    with pytest.raises(GatewayError) as refusal:
        desk.ask("hi")
    assert refusal.value.overflow


@pytest.mark.parametrize("client", DIALECTS)
def test_blank_text_between_claudes_thoughts_goes_back_unchanged(client):
    desk = Desk("messages")
    turn = Turn(Thought("a"), Text("\n\n"), Thought("b"), Text("Looking."), Call("lookup", {}, "c"))
    first_bodies = {
        "messages": messages("hi", tools=[tool()], **THINK),
        "chat": {"messages": [user("hi")], "tools": CHAT_TOOLS, "reasoning_effort": "high"},
        "responses": {
            "input": [{"role": "user", "content": "hi"}],
            "reasoning": {"effort": "high"},
        },
    }
    first = first_bodies[client]
    reply = json.loads(desk.exchange(request(client, first), turn))
    if client == "messages":
        more = [assistant(*reply["content"]), user(result("c"))]
    elif client == "chat":
        message = reply["choices"][0]["message"]
        more = [message, {"role": "tool", "tool_call_id": "c", "content": "x"}]
    else:
        more = [*reply["output"], {"type": "function_call_output", "call_id": "c", "output": "x"}]
    key = "input" if client == "responses" else "messages"
    second = first | {key: first[key] + more}
    seen = desk.deliver(request(client, second))
    sent = [block.get("text") or block.get("thinking") for block in seen.history[1]["content"]]
    assert sent == ["a", "\n\n", "b", "Looking.", None]


@each_route
@pytest.mark.parametrize("empty", ["", [], [{"type": "text", "text": ""}]])
def test_an_empty_last_message_never_leaves_the_assistant_last(route, empty):
    seen = Desk(route).ask("a", assistant("b"), {"role": "user", "content": empty})
    assert seen.history[-1]["role"] == "user"


def test_a_last_assistant_message_is_a_prefill_only_from_a_messages_client():
    desk = Desk("messages")
    words = "This model does not support assistant message prefill."
    desk.refuse_when(lambda seen: seen.history[-1]["role"] == "assistant", claude_error(words))
    history = [user("a"), assistant("b")]
    assert len(desk.deliver(request("chat", {"messages": history})).history) == 3
    with pytest.raises(GatewayError, match="prefill"):
        desk.ask(*history)


def test_kimis_call_ids_come_back_in_their_own_form(monkeypatch):
    monkeypatch.setattr("foundry.rules.check_chat_history", lambda messages: None)
    desk = Desk("chat")
    own = f"functions.{'n' * 50}:0"
    history = ["go", assistant(use(own)), user(result(own))]
    reply = desk.exchange(request("messages", messages(*history)), Turn(Call("lookup", {}, own)))
    assert desk.seen.history[2]["tool_call_id"] == own
    next_id = json.loads(reply)["content"][0]["id"]
    assert next_id != own
    assert next_id.startswith(own[:-1])


@pytest.mark.parametrize("route", DIALECTS)
def test_an_agents_message_and_a_hosted_call_reach_any_model(route):
    desk = Desk(route)
    unknown = openai_error("Invalid value: 'agent_message'. Supported values are: 'message'.")
    desk.refuse_when(lambda seen: seen.parts("agent_message"), unknown)
    task = {"type": "agent_message", "author": "/root", "content": "Count the quinces."}
    hosted = {"type": "image_generation_call", "revised_prompt": "A pear.", "result": "BYTES"}
    seen = desk.deliver(request("responses", {"input": [user("go"), hosted, task]}))
    assert "Count the quinces." in seen.flat
    assert "A pear." in seen.flat
    assert "BYTES" not in seen.flat


@each_route
def test_a_summary_replaces_the_history_on_any_deployment(route):
    body = {"input": [{"role": "user", "content": "Find it."}, {"type": "compaction_trigger"}]}
    asked = request("responses", compaction.summary_request(body))
    stream = Desk("chat").exchange(asked, Turn(Text("It is quince.")))
    events = list(events_in(stream.splitlines()))
    item = compaction.compaction_item(events[-1]["response"])
    seen = Desk(route).deliver(request("responses", {"input": [item]}))
    assert "It is quince." in seen.flat
    assert "afclaude1" not in seen.flat


@each_route
def test_a_history_that_another_deployment_compacted_goes_on(route):
    desk = Desk(route)
    unreadable = Refusal(400, {"error": {"message": "No.", "code": "invalid_encrypted_content"}})
    desk.refuse_when(lambda seen: seen.parts("compaction"), unreadable)
    item = {"type": "compaction", "encrypted_content": "x"}
    seen = desk.deliver(request("responses", {"input": [item]}))
    assert "cannot be read here" in seen.flat


def test_compaction_through_the_gateway(gateway):
    prompt = gateway.foundry.script(Turn(Text("A summary.")))
    body = {"model": "amber", "input": [{"role": "user", "content": prompt}]}
    compacted = gateway.call("/v1/responses/compact", body).json
    body["input"].append({"type": "compaction_trigger"})
    done = gateway.call("/v1/responses", body | {"stream": True}).events[-2]
    for item in (*compacted["output"], done["item"]):
        assert compaction.read_summary(item).endswith("A summary.")


@pytest.mark.parametrize("route", ["messages", "chat", "responses"])
def test_another_services_result_inside_an_answer_blocks_no_model(route):
    call = {"type": "server_tool_use", "id": "call_1", "name": "analyze_image", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "call_1", "content": "a quince"}
    answer = {"role": "assistant", "content": [call, result]}
    assert "a quince" in Desk(route).ask("Look.", answer, "Go on.").flat
