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
ARGUMENTS = st.dictionaries(
    WORDS, st.recursive(WORDS | st.integers() | st.none(), st.lists, max_leaves=3), max_size=2
)
PLAIN = {"type": "object", "properties": {"key": {"type": "string"}}}
ONLY_FOR_CLAUDE = [
    {"type": "object"},
    {"type": "object", "properties": {"rows": {"type": "array", "items": {"type": "array"}}}},
    {"type": "object", "properties": {"word": {"type": "string", "pattern": "^\\p{L}+$"}}},
    {"type": "object", "anyOf": [PLAIN, {"properties": {"other": {"type": "array"}}}]},
]


@st.composite
def talks(draw, client):
    """Each text, picture and call carries a mark of its own."""
    serial = itertools.count()

    def words():
        return f"mark{next(serial)}x{draw(WORDS)}"

    def content(least):
        pictures = draw(st.lists(st.booleans(), min_size=least, max_size=2))
        return [
            Picture(f"mark{next(serial)}xAA") if is_picture else words() for is_picture in pictures
        ]

    lengths = draw(
        st.lists(st.integers(1, 120 if client == "messages" else 60), min_size=1, max_size=3)
    )
    schemas = st.sampled_from([PLAIN, *ONLY_FOR_CLAUDE] if client == "messages" else [PLAIN])
    tools = {f"{'n' * length}_{at}": draw(schemas) for at, length in enumerate(lengths)}

    def call():
        call_id = draw(st.sampled_from(["call_", "fn.read:", "x" * 100])) + str(next(serial))
        return Used(call_id, draw(st.sampled_from(list(tools))), {"key": words()}, content(0))

    rounds = []
    for count in draw(st.lists(st.integers(0, 3), min_size=1, max_size=4)):
        said = words() if not count or draw(st.booleans()) else ""
        rounds.append(Round(said, [call() for _ in range(count)], content(0 if count else 1)))
    return Talk(words(), tools, content(1), rounds)


def strings_in(node):
    if isinstance(node, dict):
        node = [json.loads(value) if key == "arguments" else value for key, value in node.items()]
    if isinstance(node, (list, tuple)):
        return [found for each in node for found in strings_in(each)]
    return [node] if isinstance(node, str) else []


@all_pairs
@given(data=st.data())
def test_any_history_is_accepted_with_nothing_lost(client, route, data):
    talk = data.draw(talks(client))
    asked = request(client, written(talk, client))
    before = copy.deepcopy(asked.body)
    seen = Desk(route).deliver(asked)
    sent = "\0".join(strings_in(seen.body))
    assert [
        each for each in strings_in(talk) if each.startswith("mark") and sent.count(each) != 1
    ] == []
    assert len(seen.images) == repr(talk).count("Picture(")
    assert len(seen.results) == sum(len(each.calls) for each in talk.rounds)
    assert len(seen.tools) == len(talk.tools)
    assert asked.body == before


@all_pairs
@given(data=st.data())
def test_adding_a_turn_never_changes_the_prefix(client, route, data):
    def unmarked(node):
        if isinstance(node, dict):
            return {key: unmarked(value) for key, value in node.items() if key != "cache_control"}
        return list(map(unmarked, node)) if isinstance(node, list) else node

    talk, desk = data.draw(talks(client)), Desk(route)
    longer = unmarked(desk.deliver(request(client, written(talk, client))).body)
    shorter = unmarked(
        desk.deliver(request(client, written(talk._replace(rounds=talk.rounds[:-1]), client))).body
    )
    key = "input" if route == "responses" else "messages"
    assert json.dumps(longer | {key: longer[key][: len(shorter[key])]}) == json.dumps(shorter)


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
    calls = [] if stop else [Call("lookup", each) for each in arguments]
    parts = [*([Thought(thought)] if thought else []), Text(text), *calls]
    turn = Turn(*parts, stop=stop, piece=piece, interleave=interleave, usage=(100, 60, 7))
    expected = Heard(
        text, thought, [(call.name, call.arguments) for call in calls], stop or "done", (100, 60, 7)
    )
    for stream in (False, True):
        asked = request(
            client, written(Talk("Rules.", {"lookup": PLAIN}, ["hi"], []), client, stream)
        )
        assert heard(Desk(route).exchange(asked, turn, cuts, newline), client, stream) == expected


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
    turns, marks = [user("start")], [f"mark{at}x" for at in range(len(steps))]
    for (kind, call_id), mark in zip(steps, marks):
        if kind == "call":
            turns.append(assistant(use(call_id) | {"input": {"key": mark}}))
        else:
            turns.append(
                user(result(call_id, mark)) if kind == "result" else user(mark) | {"role": kind}
            )
    seen = Desk(route).deliver(request("messages", messages(*turns, "go on")))
    assert [mark for mark in marks if seen.flat.count(mark) != 1] == []


@pytest.mark.parametrize("route", ["chat", "responses"])
@given(
    text=st.text("abc", min_size=1, max_size=20),
    stops=st.lists(st.text("abc", min_size=1, max_size=4), min_size=1, max_size=6),
    piece=st.integers(1, 5),
    cuts=st.lists(st.integers(0, 10**5), max_size=60),
)
def test_text_ends_at_the_first_stop_sequence_to_be_completed(route, text, stops, piece, cuts):
    asked = request("messages", messages("hi", stream=True, stop_sequences=stops))
    message = fold(
        list(
            events_in(Desk(route).exchange(asked, Turn(Text(text), piece=piece), cuts).splitlines())
        )
    )
    spoken = next(
        (text[:end] for end in range(len(text) + 1) if text[:end].endswith(tuple(stops))), text
    )
    assert text_of(message) + (message["stop_sequence"] or "") == spoken
    assert message["stop_reason"] == (
        "stop_sequence" if spoken.endswith(tuple(stops)) else "end_turn"
    )
