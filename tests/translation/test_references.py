"""Earlier output that a client sends back by id, as the Vercel AI SDK does."""

import json

import pytest
from desk import OK, Desk
from foundry import Call, Text, Thought, Turn
from open_responses import check_stream

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

QUESTION = {"role": "user", "content": "hi"}
TOOLS = [{"type": "function", "name": "lookup"}]


def output_for(desk, items, turn=OK, **fields):
    """Sends input items, with the gateway's own ids and store, and returns the output items."""
    body = {"model": desk.name, "input": items, **fields}
    data = desk.exchange(desk.dispatcher.new_request("responses", body), turn)
    response = check_stream(data) if fields.get("stream") else json.loads(data)
    return response["output"]


def refer_to(item):
    return {"type": "item_reference", "id": item["id"]}


@pytest.mark.parametrize("route", ["messages", "chat"])
@pytest.mark.parametrize("stream", [True, False])
def test_references_give_the_same_request_as_the_items_in_full(route, stream):
    desk = Desk(route)
    options = {"tools": TOOLS, "stream": stream, "reasoning": {"effort": "high"}}
    turn = Turn(Thought("hmm"), Text("Looking for quince."), Call("lookup", {}))
    items = output_for(desk, [QUESTION], turn, **options)
    answer = {"type": "function_call_output", "call_id": items[-1]["call_id"], "output": "found"}

    output_for(desk, [QUESTION, *items, answer], **options)
    in_full = desk.seen.history
    output_for(desk, [QUESTION, *map(refer_to, items), answer], **options)
    assert desk.seen.history == in_full
    assert "quince" in desk.seen.flat


@pytest.mark.parametrize("form", [{}, {"type": None}], ids=str)
def test_a_reference_needs_no_type(form):
    desk = Desk("chat")
    (item,) = output_for(desk, [QUESTION], Turn(Text("quince")))
    output_for(desk, [QUESTION, {"id": item["id"], **form}, QUESTION])
    assert "quince" in desk.seen.flat


def test_an_unknown_reference_is_refused_by_name():
    desk = Desk("messages")
    with pytest.raises(GatewayError, match="msg_absent") as refused:
        output_for(desk, [refer_to({"id": "msg_absent"}), QUESTION])
    assert refused.value.code == "item_not_found"
    assert desk.history == []


def test_nothing_is_kept_for_a_client_that_says_not_to_store():
    desk = Desk("chat")
    (item,) = output_for(desk, [QUESTION], store=False)
    with pytest.raises(GatewayError, match="unknown"):
        output_for(desk, [refer_to(item), QUESTION])


def test_one_id_says_nothing_about_the_next():
    desk = Desk("chat")
    (first,) = output_for(desk, [QUESTION])
    (second,) = output_for(desk, [QUESTION])
    differing_digits = sum(one != other for one, other in zip(first["id"], second["id"]))
    assert differing_digits > 10


def test_the_store_is_bounded_and_keeps_what_is_in_use(monkeypatch):
    monkeypatch.setattr(limits, "REASONING_CACHE_BYTES", 2000)
    desk = Desk("chat")
    (in_use,) = output_for(desk, [QUESTION], Turn(Text("quince")))
    (idle,) = output_for(desk, [QUESTION])
    for _ in range(10):
        output_for(desk, [QUESTION, refer_to(in_use), QUESTION])
    assert "quince" in desk.seen.flat
    with pytest.raises(GatewayError, match="unknown"):
        output_for(desk, [refer_to(idle), QUESTION])
