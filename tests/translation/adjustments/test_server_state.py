"""A field that refers to what a server keeps is relayed or refused, and never dropped."""

import pytest
from desk import DIALECTS, Desk, messages, request
from wire import user

from afclaude_translation.adjustments.actions import Adjustment
from afclaude_translation.errors import GatewayError

REFERENCES = [
    {"container": "c1"},
    {"conversation_id": 12},
    {"previousTurnId": "7"},
    {"cached_content": "caches/a1"},
    {"resumption": {"type": "enabled", "token": "opaque"}},
    {"dialogue": {"type": "continue"}},
    {"recall": {"sources": [{"id": "a"}]}},
    {"after": "msg_1"},
    {"follows": ["turn_0a1b2c3d4e"]},
]
OPTIONS = [
    {"novelty": {"type": "enabled", "level": 3}},
    {"resumption": {"type": "enabled"}},
    {"diagnostics": {"previous_message_id": "msg_1"}},
    {"request_id": "req_0a1b2c3d4e"},
    {"stop_token_ids": [7]},
    {"session_id": None},
    {"continue_final_message": False},
]
each_reference = pytest.mark.parametrize("field", REFERENCES, ids=lambda field: next(iter(field)))


def asking(dialect, field):
    history = {"input": "hi"} if dialect == "responses" else messages("hi")
    return request(dialect, history | field)


def assert_refused(desk, asked, words):
    with pytest.raises(GatewayError, match=words):
        desk.deliver(asked)
    assert not [seen for seen in desk.history if seen.status == 200 and '"hi"' in seen.flat]


@each_reference
@pytest.mark.parametrize(
    ("dialect", "route"), [("messages", "chat"), ("chat", "messages"), ("responses", "chat")]
)
def test_no_translation_drops_one(dialect, route, field):
    assert_refused(Desk(route), asking(dialect, field), next(iter(field)))


@pytest.mark.parametrize(
    ("dialect", "field", "name"),
    [
        ("messages", {"previous_response_id": "r"}, "previous_response_id"),
        ("chat", {"conversation": {"id": "c"}}, "conversation"),
        ("chat", {"thread": {"id": "t"}}, "thread"),
        ("messages", {"output_config": {"draft_id": "d"}}, "output_config.draft_id"),
        ("chat", {"messages": [user("hi"), {"role": "assistant", "audio": {"id": "a"}}]}, "audio"),
    ],
)
def test_nor_one_of_another_api_or_in_another_place(dialect, field, name):
    assert_refused(Desk("responses", "delta"), asking(dialect, field), name)


@each_reference
@pytest.mark.parametrize("route", DIALECTS)
@pytest.mark.parametrize("hides_reasons", [False, True])
def test_no_refusal_experiment_or_lesson_drops_one(route, field, hides_reasons):
    (name,) = field
    desk = Desk(route)
    desk.hides_reasons = hides_reasons
    desk.known.learn(route, Adjustment("drop", name), "*", desk.known.since)
    assert_refused(desk, asking(route, field), "an issue" if hides_reasons else name)


@each_reference
def test_the_strict_body_drops_none(field):
    desk = Desk("messages", Foundry__AnthropicBody="strict")
    assert_refused(desk, asking("messages", field), "AnthropicBody")


@pytest.mark.parametrize("field", OPTIONS, ids=lambda field: next(iter(field)))
@pytest.mark.parametrize("route", DIALECTS)
def test_an_unknown_option_or_label_is_still_left_out(route, field):
    assert not field.keys() & Desk(route).deliver(asking("messages", field)).body.keys()
