"""Replies that are odd, broken or no replies at all."""

import itertools
import json

import pytest
from desk import DIALECTS, Desk, frames, messages, planned, request, through
from dialects import Talk, written
from foundry import Call, Search, Seen, Text, Turn, replies
from wire import THINK, assistant, events_in, fold, of_type, text_of, tool, use

from afclaude_translation.errors import GatewayError, parse_error_response, render_error

all_pairs = pytest.mark.parametrize("client, route", list(itertools.product(DIALECTS, DIALECTS)))
bridges = pytest.mark.parametrize("route", ["chat", "responses"])
HELLO = Talk("Rules.", {}, ["hi"], [])
THROTTLED = {
    "type": "too_many_requests",
    "code": "no_capacity",
    "message": "Please retry after 17 seconds.",
}


def folded(route, events, **fields):
    """Returns the message that a Messages client reads from a route's events."""
    plan = planned(messages("a", stream=True, **fields), route)
    out = through(plan, frames(events, route))
    return fold(list(events_in(out.splitlines())))


def chunks(*deltas, finish="stop", **last):
    """Returns a Chat stream: a chunk for each delta, then a last one with the finish reason."""
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    events.append({"choices": [{"finish_reason": finish}], **last})
    return events


def events_of(route, turn):
    """Returns the events in which the simulator streams a turn."""
    seen = Seen(route, "d", {}, {"include": ["reasoning.encrypted_content"]}, b"")
    build_reply = getattr(replies, route)
    _, events = build_reply(turn, seen, "sealed")
    return events


@pytest.mark.parametrize("size", [1, 3, 99])
def test_a_leading_think_section_becomes_thinking(size):
    words = "\n<think>a<b</think>\n\nIt is <think>."
    deltas = [{"content": words[at : at + size]} for at in range(0, len(words), size)]
    message = folded("chat", chunks(*deltas))
    assert of_type(message, "thinking")[0]["thinking"] == "a<b"
    assert text_of(message) == "It is <think>."


def test_calls_with_one_index_no_id_or_no_arguments():
    calls = [
        {"index": 0, "id": "a", "function": {"name": "f", "arguments": '{"q":""}'}},
        {"index": 0, "id": "b", "function": {"name": "g"}},
        {"index": 1, "function": {"name": "h", "arguments": {"q": 1}}},
    ]
    deltas = [{"tool_calls": [call]} for call in calls]
    message = folded("chat", chunks(*deltas))
    blocks = message["content"]
    assert [block["name"] for block in blocks] == ["f", "g", "h"]
    assert [block["input"] for block in blocks] == [{"q": ""}, {}, {"q": 1}]
    assert all(block["id"] for block in blocks)
    assert message["stop_reason"] == "tool_use"


@bridges
@pytest.mark.parametrize("arguments", ['{"path":"a","text":"hal', ""])
def test_a_call_that_was_cut_off_cannot_be_run(route, arguments):
    turn = Turn(Call("lookup", arguments), stop="length")
    asked = request("messages", messages("a", tools=[tool()]))
    whole = json.loads(Desk(route).exchange(asked, turn))
    streamed = folded(route, events_of(route, turn))
    for message in (whole, streamed):
        assert message["stop_reason"] == "max_tokens"
        runnable = [block for block in message["content"] if isinstance(block["input"], dict)]
        assert runnable == []


@pytest.mark.parametrize(
    "fragments",
    [
        [
            ("a", None, "f", '{"p":'),
            ("b", None, "f", '{"p":'),
            ("a", None, None, "1}"),
            ("b", None, None, "2}"),
        ],
        [(None, 0, "f", '{"p":1}'), (None, 0, "f", '{"p":2}')],
        [("a", 0, "f", "{}"), (None, 0, None, '{"p":1}'), ("b", 1, "f", '{"p":2}')],
    ],
    ids=["ids alone", "neither ids nor indexes", "an empty opening"],
)
def test_calls_are_told_apart_by_whatever_the_host_gives(fragments):
    deltas = []
    for call_id, index, name, arguments in fragments:
        call = {"id": call_id, "index": index, "function": {"name": name, "arguments": arguments}}
        deltas.append({"tool_calls": [call]})
    message = folded("chat", chunks(*deltas))
    assert [block["input"] for block in message["content"]] == [{"p": 1}, {"p": 2}]


@pytest.mark.parametrize("reason", ["max_tokens", "model_context_window_exceeded"])
def test_claudes_last_call_before_a_limit_cannot_be_run(reason):
    whole = json.dumps({"content": [use("c")], "stop_reason": reason}).encode()
    plan = planned({"input": "a"}, "messages", "responses")
    response = json.loads(plan.pipeline.whole(whole))
    assert response["output"] == []


@pytest.mark.parametrize("reason", ["abort", "insufficient_system_resource"])
def test_an_aborted_reply_is_an_error(reason):
    with pytest.raises(GatewayError, match="ended before"):
        folded("chat", chunks({"content": "a"}, finish=reason))


def test_a_chat_client_is_told_the_sources_and_the_filters_result():
    body = written(HELLO, "chat")
    body["web_search_options"] = {"user_location": {"approximate": {"city": "Oslo"}}}
    desk = Desk("responses")
    turn = Turn(Search("tides", "https://example.test/t"), Text("Noon."), stop="filter")
    reply = json.loads(desk.exchange(request("chat", body), turn))
    message = reply["choices"][0]["message"]
    assert message["annotations"][0]["url_citation"]["url"] == "https://example.test/t"
    assert "content filter" in message["refusal"]
    assert desk.seen.body["tools"][0]["user_location"] == {"type": "approximate", "city": "Oslo"}


def test_cached_and_written_tokens_are_counted_once():
    usage = {
        "prompt_tokens": 1000,
        "prompt_tokens_details": {"cached_tokens": 800, "cache_write_tokens": 50},
    }
    told = folded("chat", chunks({"content": "a"}, usage=usage))["usage"]
    assert told["input_tokens"] == 150
    assert told["cache_read_input_tokens"] == 800
    assert told["cache_creation_input_tokens"] == 50


@pytest.mark.parametrize("summary", [[], [{"text": "hmm"}]])
def test_reasoning_that_is_encrypted_only_in_the_last_event_is_replayed_in_its_place(summary):
    item = {"type": "reasoning", "id": "rs_1", "summary": summary}
    answer = {"type": "message", "id": "msg_1", "content": [{"text": "a"}]}
    final_output = [item | {"encrypted_content": "late"}, answer]
    events = [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.output_item.done", "item": answer},
        {"type": "response.completed", "response": {"output": final_output}},
    ]
    message = folded("responses", events, **THINK)
    history = messages("a", assistant(*message["content"]), "b")
    assert planned(history, "responses").upstream.body["input"][1]["encrypted_content"] == "late"


def test_web_search_returns_its_sources():
    turn = Turn(Search("tides", "https://example.test/t"), Text("Noon."))
    message = folded("responses", events_of("responses", turn))
    call, found, _ = message["content"]
    assert call["input"] == {"query": "tides"}
    assert found["tool_use_id"] == call["id"]
    assert found["content"][0]["url"] == "https://example.test/t"
    assert message["usage"]["server_tool_use"]["web_search_requests"] == 1


def test_a_late_filter_result_names_its_category():
    verdict = {
        "finish_reason": "content_filter",
        "content_filter_results": {"violence": {"filtered": True}, "hate": {}},
    }
    message = folded("chat", [*chunks({"content": "a"}), {"choices": [verdict]}])
    assert message["stop_reason"] == "refusal"
    assert "(violence)" in message["stop_details"]["explanation"]


@all_pairs
def test_a_stream_without_its_finish_signal_is_an_error(client, route):
    events = events_of(route, Turn(Text("a" * 100)))
    with pytest.raises(GatewayError, match="ended before"):
        through(
            planned(written(HELLO, client, stream=True), route, client), frames(events[:12], route)
        )


@all_pairs
@pytest.mark.parametrize("page", [b"<html>Sign in to the proxy</html>", b"{}", b"[]", b""])
def test_a_200_that_is_not_an_api_response_is_an_error(client, route, page):
    with pytest.raises(GatewayError, match="invalid response") as refusal:
        planned(written(HELLO, client), route, client).pipeline.whole(page)
    assert refusal.value.status == 502


@pytest.mark.parametrize("client", DIALECTS)
@pytest.mark.parametrize(
    "events",
    [
        [
            {"type": "response.failed", "response": {"error": None}},
            {"type": "error", "error": THROTTLED},
        ],
        [{"type": "response.failed", "response": {"error": THROTTLED}}],
        [THROTTLED | {"type": "error"}],
    ],
)
def test_throttling_inside_a_200_comes_before_any_output(client, events):
    reply = planned(written(HELLO, client, stream=True), "responses", client).pipeline
    opening = [{"type": "response.created", "response": {}}, {"type": "keepalive"}]
    assert reply.feed(frames(opening + events, "responses")) == b""
    reply.error.take_headers({})
    assert reply.error.status == 429
    assert reply.error.wait == 17


def test_claudes_stream_is_relayed_byte_for_byte_but_for_the_model():
    turn = Turn(Text('"model": "x"'), Call("f", {"model": "y"}))
    data = frames(events_of("messages", turn), "messages", "\r\n")
    single_bytes = [bytes([byte]) for byte in data]
    out = through(planned(messages("a", stream=True), "messages"), *single_bytes)
    assert out.strip() == data.replace(b'"model": ""', b'"model": "asked"').strip()


def test_azures_filter_chunks_are_kept_from_chat_clients():
    plan = planned({"messages": [{"role": "user", "content": "a"}], "stream": True}, "chat", "chat")
    events = events_of("chat", Turn(Text("hello")))
    out = through(plan, frames(events, "chat"))
    relayed = events_in(out.splitlines())
    assert [event["choices"][0]["delta"].get("content") for event in relayed] == ["", "hello", None]


@pytest.mark.parametrize(
    "error, told",
    [
        (
            {
                "message": (
                    "Input tokens exceed the configured limit of 272000 tokens. "
                    "Your messages resulted in 287850 tokens."
                )
            },
            "prompt is too long: 287850 tokens > 272000 maximum",
        ),
        (
            {
                "message": (
                    "This model's maximum prompt length is 10 but the request contains 20 tokens."
                )
            },
            "20 tokens > 10 maximum",
        ),
        ({"message": "Your request exceeded model token limit: 262144"}, "prompt is too long"),
        ({"message": "Too much.", "code": "context_length_exceeded"}, "prompt is too long"),
        (
            {
                "message": "Filtered.",
                "innererror": {"content_filter_result": {"jailbreak": {"filtered": True}}},
            },
            "(jailbreak)",
        ),
        ({"message": "Bad token eyJa.eyJb.c here."}, "Bad token [token] here."),
    ],
)
def test_errors_as_claude_code_reads_them(error, told):
    parsed = parse_error_response(400, json.dumps({"error": error}).encode())
    rendered = render_error(parsed, "messages")
    assert rendered["error"]["type"] == "invalid_request_error"
    assert told in rendered["error"]["message"]
