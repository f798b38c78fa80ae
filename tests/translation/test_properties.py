"""What must hold for any conversation and any stream, on all nine pairs of dialects."""

import copy
import itertools
import json

import pytest
from desk import DIALECTS, Desk, messages, request
from dialects import Heard, Picture, Round, Talk, Used, heard, written
from foundry import Call, Text, Thought, Turn
from hypothesis import given
from hypothesis import strategies as st
from wire import assistant, events_in, fold, result, text_of, use, user

all_pairs = pytest.mark.parametrize("client, route", list(itertools.product(DIALECTS, DIALECTS)))
WORDS = st.text(st.sampled_from('ab <>/"\\\n\r\té漢😀\u2028\x85'), max_size=12)
VALUES = st.recursive(WORDS | st.integers() | st.none(), st.lists, max_leaves=3)
ARGUMENTS = st.dictionaries(WORDS, VALUES, max_size=2)
PLAIN = {"type": "object", "properties": {"key": {"type": "string"}}}
ONLY_FOR_CLAUDE = [
    {"type": "object"},
    {"type": "object", "properties": {"rows": {"type": "array", "items": {"type": "array"}}}},
    {"type": "object", "properties": {"word": {"type": "string", "pattern": "^\\p{L}+$"}}},
    {"type": "object", "anyOf": [PLAIN, {"properties": {"other": {"type": "array"}}}]},
]


@st.composite
def talks(draw, client):
    """Draws a conversation in which each text, picture and call carries a mark of its own."""
    serial = itertools.count()

    def words():
        return f"mark{next(serial)}x{draw(WORDS)}"

    def picture():
        return Picture(f"mark{next(serial)}xAA")

    def content(least):
        kinds = draw(st.lists(st.booleans(), min_size=least, max_size=2))
        return [picture() if is_picture else words() for is_picture in kinds]

    if client == "messages":
        longest_name = 120
        schemas = st.sampled_from([PLAIN, *ONLY_FOR_CLAUDE])
    else:
        longest_name = 60
        schemas = st.sampled_from([PLAIN])
    lengths = draw(st.lists(st.integers(1, longest_name), min_size=1, max_size=3))
    tools = {f"{'n' * length}_{at}": draw(schemas) for at, length in enumerate(lengths)}

    def call():
        call_id = draw(st.sampled_from(["call_", "fn.read:", "x" * 100])) + str(next(serial))
        name = draw(st.sampled_from(list(tools)))
        return Used(call_id, name, {"key": words()}, content(least=0))

    rounds = []
    for call_count in draw(st.lists(st.integers(0, 3), min_size=1, max_size=4)):
        speaks = call_count == 0 or draw(st.booleans())
        said = words() if speaks else ""
        calls = [call() for _ in range(call_count)]
        asked = content(least=0 if calls else 1)
        rounds.append(Round(said, calls, asked))
    return Talk(words(), tools, content(least=1), rounds)


def strings_in(node):
    """Returns every string value at any depth, also inside a call's JSON arguments."""
    if isinstance(node, str):
        return [node]
    found = []
    if isinstance(node, dict):
        for key, value in node.items():
            child = json.loads(value) if key == "arguments" else value
            found += strings_in(child)
    elif isinstance(node, (list, tuple)):
        for child in node:
            found += strings_in(child)
    return found


def without_cache_control(node):
    if isinstance(node, list):
        return [without_cache_control(child) for child in node]
    if isinstance(node, dict):
        keys = [key for key in node if key != "cache_control"]
        return {key: without_cache_control(node[key]) for key in keys}
    return node


@all_pairs
@given(data=st.data())
def test_any_history_is_accepted_with_nothing_lost(client, route, data):
    talk = data.draw(talks(client))
    asked = request(client, written(talk, client))
    before = copy.deepcopy(asked.body)
    seen = Desk(route).deliver(asked)
    sent = "\0".join(strings_in(seen.body))
    marks = [string for string in strings_in(talk) if string.startswith("mark")]
    lost_or_repeated = [mark for mark in marks if sent.count(mark) != 1]
    assert lost_or_repeated == []
    assert len(seen.images) == repr(talk).count("Picture(")
    assert len(seen.results) == sum(len(each.calls) for each in talk.rounds)
    assert len(seen.tools) == len(talk.tools)
    assert asked.body == before


@all_pairs
@given(data=st.data())
def test_adding_a_turn_never_changes_the_prefix(client, route, data):
    talk = data.draw(talks(client))
    desk = Desk(route)

    def body_sent_for(rounds):
        body = written(talk._replace(rounds=rounds), client)
        seen = desk.deliver(request(client, body))
        return without_cache_control(seen.body)

    longer = body_sent_for(talk.rounds)
    shorter = body_sent_for(talk.rounds[:-1])
    key = "input" if route == "responses" else "messages"
    prefix = longer[key][: len(shorter[key])]
    assert json.dumps(longer | {key: prefix}) == json.dumps(shorter)


@all_pairs
@given(
    thought=WORDS,
    text=WORDS.map("a{}".format),
    arguments=st.lists(ARGUMENTS, max_size=3),
    stop=st.sampled_from([None, None, "length", "filter"]),
    piece=st.integers(1, 9),
    interleave=st.booleans(),
    cuts=st.lists(st.integers(0, 10**5), max_size=40),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_any_stream_split_anywhere_folds_to_the_whole_reply(
    client, route, thought, text, arguments, stop, piece, interleave, cuts, newline
):
    thoughts = [Thought(thought)] if thought else []
    calls = [] if stop else [Call("lookup", each) for each in arguments]
    usage = (100, 60, 7)
    turn = Turn(
        *thoughts, Text(text), *calls, stop=stop, piece=piece, interleave=interleave, usage=usage
    )
    expected_calls = [(call.name, call.arguments) for call in calls]
    expected = Heard(text, thought, expected_calls, stop or "done", usage)
    talk = Talk("Rules.", {"lookup": PLAIN}, ["hi"], [])
    for stream in (False, True):
        asked = request(client, written(talk, client, stream))
        reply = Desk(route).exchange(asked, turn, cuts, newline)
        assert heard(reply, client, stream) == expected


@pytest.mark.parametrize("route", DIALECTS)
@given(
    steps=st.lists(
        st.tuples(
            st.sampled_from(["call", "result", "user", "assistant", "system"]),
            st.sampled_from("ABC"),
        ),
        max_size=9,
    )
)
def test_any_disorder_of_calls_and_results_is_repaired(route, steps):
    turns = [user("start")]
    marks = [f"mark{at}x" for at in range(len(steps))]
    for (kind, call_id), mark in zip(steps, marks):
        if kind == "call":
            turns.append(assistant(use(call_id) | {"input": {"key": mark}}))
        elif kind == "result":
            turns.append(user(result(call_id, mark)))
        else:
            turns.append(user(mark) | {"role": kind})
    seen = Desk(route).ask(*turns, "go on")
    lost_or_repeated = [mark for mark in marks if seen.flat.count(mark) != 1]
    assert lost_or_repeated == []


def up_to_the_first_stop(text, stops):
    """Returns the shortest start of the text that ends in a stop sequence, or else all of it."""
    for end in range(len(text) + 1):
        if text[:end].endswith(tuple(stops)):
            return text[:end]
    return text


@pytest.mark.parametrize("route", ["chat", "responses"])
@given(
    text=st.text("abc", min_size=1, max_size=20),
    stops=st.lists(st.text("abc", min_size=1, max_size=4), min_size=1, max_size=6),
    piece=st.integers(1, 5),
    cuts=st.lists(st.integers(0, 10**5), max_size=60),
)
def test_text_ends_at_the_first_stop_sequence_to_be_completed(route, text, stops, piece, cuts):
    asked = request("messages", messages("hi", stream=True, stop_sequences=stops))
    reply = Desk(route).exchange(asked, Turn(Text(text), piece=piece), cuts)
    message = fold(list(events_in(reply.splitlines())))
    spoken = up_to_the_first_stop(text, stops)
    assert text_of(message) + (message["stop_sequence"] or "") == spoken
    expected_reason = "stop_sequence" if spoken.endswith(tuple(stops)) else "end_turn"
    assert message["stop_reason"] == expected_reason
