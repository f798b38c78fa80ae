"""Each fast path gives what the general path gives."""

import json
from unittest import mock

import pytest
from desk import messages, planned
from foundry import Call, Seen, Text, Thought, Turn, replies
from hypothesis import given
from hypothesis import strategies as st
from wire import THINK, assistant, events_in, result, tool, use, user

from afclaude_translation import pipeline, schemas, sse
from afclaude_translation.adjustments import actions
from afclaude_translation.adjustments.actions import Adjustment
from afclaude_translation.errors import GatewayError

each_bridge = pytest.mark.parametrize("route", ["chat", "responses"])
BODY = messages("hi", stream=True, tools=[tool()], **THINK)
TRICKY = ['"', "\\", "\n", "é", "😀", "a", " ", "<think>", "</think>", '"obfuscation":"x"']
WORDS = st.lists(st.sampled_from(TRICKY), max_size=8).map("".join)
DAMAGE = [b'"', b"\\", b"\xff", b"\n", b'","refusal":"', b'","delta":"', b'"obfuscation":"x"']


def frames_of(turn, route, **style):
    """Returns a turn's frames, each with random padding as Azure adds it."""
    seen = Seen(route, "model", {}, {"stream_options": {"include_usage": True}}, b"")
    _, events = getattr(replies, route)(turn, seen, "seal")
    frames = []
    for number, event in enumerate(events):
        data = json.dumps(event | {"obfuscation": "x" * (number % 5)}, **style)
        frames.append(f"data: {data}\n\n".encode())
    return [*frames, sse.DONE] if route == "chat" else frames


def outcome(route, frames):
    """Returns the output after each frame, and the last bytes or the error."""
    reply = planned(BODY, route).pipeline
    outputs = [reply.feed(frame) for frame in frames if reply.error is None]
    try:
        return [*outputs, reply.close()]
    except GatewayError as error:
        return [*outputs, error.message]


@each_bridge
@given(
    texts=st.tuples(WORDS, WORDS, WORDS),
    piece=st.integers(1, 20),
    style=st.fixed_dictionaries(
        {
            "ensure_ascii": st.booleans(),
            "sort_keys": st.booleans(),
            "separators": st.sampled_from([(",", ":"), (", ", ": "), (",", " : ")]),
        }
    ),
    damage=st.lists(st.tuples(st.integers(0, 99), st.sampled_from(DAMAGE)), max_size=1),
)
def test_a_delta_that_matches_a_template_means_what_parsing_it_would(
    route, texts, piece, style, damage
):
    thought, text, key = texts
    calls = [Call("lookup", {"key": key})] * 2
    turn = Turn(Thought(thought), Text(f"{text}marked"), *calls, piece=piece, interleave=True)
    frames = frames_of(turn, route, **style)
    for position, inserted in damage:  # a frame comes again, with something in its text
        position %= len(frames)
        damaged = frames[position].replace(b"a", b"a" + inserted, position % 3)
        for start in (b'"content":"', b'"delta":"'):
            damaged = damaged.replace(start, start + inserted)
        frames.insert(position + 1, damaged)
    with mock.patch.object(pipeline, "template_of", return_value=None):
        expected = outcome(route, frames)
    assert outcome(route, frames) == expected


@each_bridge
def test_a_long_text_is_parsed_only_at_its_ends(route):
    frames = frames_of(Turn(Text("word " * 200)), route, separators=(",", ":"))
    with mock.patch.object(pipeline, "decode", wraps=pipeline.decode) as decode:
        outcome(route, frames)
    assert decode.call_count < 15


@each_bridge
@pytest.mark.parametrize("inserted", DAMAGE)
def test_text_that_breaks_out_of_its_string_takes_the_general_path(route, inserted):
    frames = frames_of(Turn(Text("firstotherthird")), route, separators=(",", ":"))
    frames = [frame.replace(b'"other"', b'"ot%sher"' % inserted) for frame in frames]
    with mock.patch.object(pipeline, "template_of", return_value=None):
        expected = outcome(route, frames)
    assert outcome(route, frames) == expected


@given(text=WORDS)
def test_a_filled_in_delta_frame_is_what_encoding_its_event_gives(text):
    turn = Turn(Thought(f"a{text}"), Text(f"a{text}"), Call("lookup", {"key": text}))
    output = b"".join(outcome("responses", frames_of(turn, "responses")))
    events = events_in(output.splitlines())
    assert b"".join(map(sse.encode_event, events)) == output


ADJUSTMENTS = [
    Adjustment("drop", "messages.*.reasoning_content"),
    Adjustment("drop", "messages.*.absent"),
    Adjustment("drop", "tools.*.defer_loading"),
    Adjustment("drop", "messages.*.content.*:tool_result"),
    Adjustment("drop", "messages.*.content.*.cache_control"),
    Adjustment("shorten", "tools.*.description", 4),
    Adjustment("schema_keyword", "required"),
    Adjustment("schema_keyword", "format"),
    Adjustment("reasoning_placeholder"),
]


@pytest.mark.parametrize("route", ["messages", "chat"])
@given(adjustments=st.permutations(ADJUSTMENTS), count=st.integers(1, len(ADJUSTMENTS)))
def test_skipping_adjustments_by_their_key_changes_no_request(route, adjustments, count):
    found = result("a", [{"type": "tool_reference", "tool_name": "lookup"}])
    marked = {"type": "text", "text": "hi", "cache_control": {"type": "ephemeral"}}
    body = messages(user(marked), assistant(use("a")), user(found), tools=[tool()])
    with mock.patch.object(actions, "needed_key", return_value=""):
        expected = planned(body, route, known=adjustments[:count])
    plan = planned(body, route, known=adjustments[:count])
    assert plan.data == expected.data
    assert plan.notes == expected.notes


SCHEMAS = st.fixed_dictionaries(
    {"type": st.sampled_from(["string", "object", "array", ["string", "array"]])},
    optional={"description": WORDS, "pattern": st.just("("), "enum": st.just([{"type": "array"}])},
)


@given(inner=SCHEMAS)
def test_passing_over_a_plain_schema_changes_no_tool(inner):
    schema = {"type": "object", "properties": {"key": inner}}
    with mock.patch.object(schemas, "_SCALAR_TYPES", ()):
        expected = schemas.for_openai(schema)
    assert schemas.for_openai(schema) == expected
