"""The rules that keep text from running, in the order of `repairs.stage`."""

import pytest
from desk import through
from foundry import Call, Search, Text, Thought, Turn
from hypothesis import given, settings
from hypothesis import strategies as st
from misbehaving import (
    ALL_MARKUP,
    LIST,
    OTHER_MARKUP,
    calls_in,
    claude_code_plan,
    codex_plan,
    dsml,
    events_for,
    kimi,
    message_for,
    response_for,
    stream_of,
)
from wire import IMAGE, PDF, assistant, events_in, of_type, result, text_of, tool, use, user

from afclaude_translation.errors import GatewayError
from afclaude_translation.repairs.markup import find_ending

any_markup = pytest.mark.parametrize("markup", ALL_MARKUP, ids=range(len(ALL_MARKUP)))
WHOLE = dsml(LIST)


def assert_untouched(turn, *history, **options):
    """Checks that Claude Code gets the very message that a program without repairs gets."""
    turn.piece = 40
    plain = message_for(turn, *history, **(options | {"headers": {}}))
    assert message_for(turn, *history, **options) == plain


def assert_nothing_runs(text, **options):
    message = message_for(Turn(Text(text), piece=40), **options)
    assert (calls_in(message), text_of(message)) == ([], text)


# 1. Only where a call is possible.


@pytest.mark.parametrize("markup", [WHOLE, OTHER_MARKUP[0]], ids=range(2))
def test_only_where_a_call_is_possible(markup):
    assert_untouched(Turn(Text(markup)), tools=[])
    assert_untouched(Turn(Text(markup)), tool_choice={"type": "none"})
    assert_untouched(Turn(Text(markup), stop="length"))
    assert_untouched(Turn(Text(markup), stop="filter"))
    real = Call("Run", {"line": "pwd"}, id="call_1")
    assert_untouched(Turn(Text(markup), real))
    assert_untouched(Turn(real, Text(markup)), route="responses")


def test_a_lost_connection_gives_no_call():
    plan = claude_code_plan()
    *stream, _, _, _, _ = stream_of(plan, Turn(Text(WHOLE)))
    assert b"tool_use" not in plan.pipeline.feed(b"".join(stream))
    with pytest.raises(GatewayError):
        plan.pipeline.close()


def test_codex_does_not_ask_again_after_the_output_limit():
    assert "end_turn" not in response_for(Turn(Thought("hmm"), stop="length"))


# 2. Only at the very end.


@any_markup
def test_only_at_the_very_end(markup):
    assert_untouched(Turn(Text(f"{markup}\n\nThat is how it looks.")))
    assert_untouched(Turn(Text(f"{markup} would list [them]")))
    assert_untouched(Turn(Thought(f"{markup} No.")))
    assert_untouched(Turn(Thought(markup), Text("Shall I?")))
    assert_untouched(Turn(Text("Shall I?"), Thought(markup)))
    assert_untouched(Turn(Text(markup), Thought(f"No, not {markup}")))


@pytest.mark.parametrize(
    "text",
    ["It is between <tool_call> and </tool_call>", "Mistral has [TOOL_CALLS] for it.", "a <|tool"],
)
def test_the_mention_of_a_token_is_no_call(text):
    assert_untouched(Turn(Text(text)))


# 3. Never what is quoted.

QUOTES = [
    "```xml\n",
    "~~~\n",
    "````\n```\n",
    "```\n~~~\n\n",
    "```\n    ```\n\n",
    "```\n``` no end\n\n",
    "1. So:\r\n   ```\r\n\r\n",
    "- ```\n\n",
    "So: ```\n\n",
    "Write ``` first.\n\n```\n",
    "It is `",
    "It is \\` or `",
    "It is `` ` ",
    "> ",
    "- > ",
    "> It says:\n",
    "So:\n\n    ",
    "\t",
    "<think>a</think>\n\n    ",
]


@pytest.mark.parametrize("quote", QUOTES)
def test_never_what_is_quoted(quote):
    for markup in ALL_MARKUP[:3]:
        assert_untouched(Turn(Text(quote + markup)))
    assert_untouched(Turn(Text(quote + WHOLE), stop="tool_calls"))
    assert_untouched(Turn(Thought(quote + WHOLE)))


def test_a_quotation_counts_across_blocks_and_at_the_start_of_one():
    assert_untouched(Turn(Text("```\n"), Thought("hmm"), Text(WHOLE)))
    assert_untouched(Turn(Text("So:"), Thought("hmm"), Text(f"> {WHOLE}")))


# 4. Never what may be an echo.


@any_markup
def test_never_what_may_be_an_echo(markup):
    seen = f"1\t{markup[:30]}"
    turn = Turn(Text(markup))
    assert_untouched(turn, user(seen))
    assert_untouched(turn, system=seen)
    assert_untouched(turn, assistant(use("call_1")), user(result("call_1", seen)))
    assert_untouched(turn, tools=[tool("Run") | {"description": seen}])
    written = use("call_1") | {"input": {"files": [{"content": seen}]}}
    assert_untouched(turn, assistant(written), user(result("call_1")))
    assert_untouched(Turn(Text("Now."), stop="tool_calls"), user(seen))
    assert message_for(turn, assistant(markup), user("on"))["stop_reason"] == "tool_use"


def test_an_echo_may_be_of_another_spelling_or_of_a_page_that_the_deployment_read():
    assert_untouched(Turn(Text(WHOLE)), user("<｜｜DSML｜｜ calls>"))
    assert_untouched(Turn(Text(WHOLE)), user("<\\uff5cDSML\\uff5ctool_calls>"))
    searched = response_for(Turn(Search("q", "https://a.example"), Text(WHOLE)))
    assert [item["type"] for item in searched["output"]] == ["web_search_call", "message"]


@pytest.mark.parametrize("attachment", [IMAGE, PDF], ids=["image", "PDF"])
@pytest.mark.parametrize("markup", [WHOLE, OTHER_MARKUP[0]], ids=range(2))
def test_never_what_may_have_been_read_off_a_picture_or_a_pdf(markup, attachment):
    turn = Turn(Text(markup))
    shown = user(attachment, "What does it say?")
    read = [assistant(use("call_1")), user(result("call_1", [attachment]))]
    silence = assistant({"type": "thinking", "thinking": "Hm.", "signature": "s"})
    assert_untouched(turn, shown)
    assert_untouched(turn, *read)
    assert_untouched(turn, *read, {"role": "system", "content": "The date has changed."})
    assert_untouched(turn, shown, silence, user("Go on."))
    assert_untouched(Turn(Text("Now."), stop="tool_calls"), shown)
    for later in ([assistant("A dot."), user("on")], [assistant(use("c2")), user(result("c2"))]):
        assert message_for(turn, shown, *later)["stop_reason"] == "tool_use"


def test_codex_runs_no_echo_of_its_own_patch_or_of_a_picture():
    patch = {"type": "custom_tool_call", "call_id": "c", "name": "apply_patch", "input": WHOLE}
    applied = {"type": "custom_tool_call_output", "call_id": "c", "output": "Done."}
    look = {"type": "function_call", "call_id": "c", "name": "Run", "arguments": "{}"}
    picture = {"type": "input_image", "image_url": "https://a.example/shot.png"}
    seen = {"type": "function_call_output", "call_id": "c", "output": [picture]}
    for history in ([patch, applied], [look, seen]):
        response = response_for(Turn(Text(WHOLE)), *history)
        assert [item["type"] for item in response["output"]] == ["message"]


# 5. Whole and unambiguous, or not at all.


@pytest.mark.parametrize("markup", [kimi(LIST, LIST), dsml(LIST)], ids=range(2))
def test_no_part_of_a_call_is_completed(markup):
    for end in range(1, len(markup)):
        assert_nothing_runs(markup[:end])
        ending = find_ending(markup[:end])
        assert ending is None or ending.calls == []


def test_a_patch_at_the_output_limit_is_not_repaired():
    plan = codex_plan()
    call = Call("apply_patch", "*** Begin Patch ***\n*** End Patch ***")
    (item,) = events_for(plan, Turn(call, stop="length"))[-1]["response"]["output"]
    assert (item["status"], plan.pipeline.repairs) == ("incomplete", [])


@pytest.mark.parametrize(
    "text",
    [
        kimi(Call("Run", '{"line": "a", "line": "b"}')),
        kimi(Call("Run", '{"line": "a",}')),
        kimi(Call("Run", '{"line": "a"}{"line": "b"}')),
        kimi(Call("Run", '["a"]')),
        dsml(Call("Run", {"line": "a", "mode": "fast"})).replace('"mode"', '"line"'),
        dsml(Call("Run", {"line": "a", "wait": 1})).replace(">1<", '>1,"mode":"fast"<'),
        dsml(Call("Run", {"line": "a", "wait": 1})).replace("a</｜DSML｜parameter>", "a"),
        WHOLE.replace("\n</｜DSML｜invoke>", "words</｜DSML｜invoke>"),
        WHOLE.replace("</｜DSML｜tool_calls>", kimi(LIST)),
        WHOLE + kimi(LIST),
        dsml(Call("Run", {"line": f"{WHOLE} and {WHOLE}CUT"})).partition("CUT")[0],
        f'<tool_call>{{"name": "Write", "text": "\n\n{WHOLE}',
    ],
    ids=range(12),
)
def test_whole_and_unambiguous_or_not_at_all(text):
    assert_nothing_runs(text)


# 6. Checked against the offered tool.


@pytest.mark.parametrize(
    "call",
    [
        Call("run", {"line": "ls"}),
        Call("Run", {}),
        Call("Run", {"line": 7}),
        Call("Run", {"line": "ls", "wait": "5"}),
        Call("Run", {"line": "ls", "wait": True}),
        Call("Run", {"line": "ls", "mode": "other"}),
        Call("Run", {"line": "ls", "names": [1]}),
        Call("Run", {"line": "ls", "loop": 1}),
        Call("Run", {"line": "ls", "dry": True}),
    ],
    ids=lambda call: call.name + call.raw,
)
def test_checked_against_the_offered_tool(call):
    assert_nothing_runs(kimi(LIST, call))
    assert_nothing_runs(dsml(call))


def test_no_other_tool_than_the_forced_one():
    assert_nothing_runs(WHOLE, tool_choice={"type": "tool", "name": "look.up"})


# 7. Not for Claude or GPT, and not for other programs.


@pytest.mark.parametrize(
    "options",
    [
        {"model": "gpt-5.5"},
        {"model": "claude-sonnet-5"},
        {"model": "model-router"},
        {"model": ""},
        {"headers": {}},
    ],
    ids=str,
)
def test_other_replies_are_relayed_byte_for_byte(options):
    plan = codex_plan(**options)
    stream = stream_of(plan, Turn(Text(WHOLE)))
    assert through(plan, *stream) == b"".join(stream)


def test_other_translated_replies_are_not_repaired():
    assert_nothing_runs(WHOLE, headers={})
    assert_nothing_runs(WHOLE, model="gpt-5.5")
    assert_nothing_runs(WHOLE, model="", route="responses")
    output = response_for(Turn(Text(WHOLE)), route="messages")["output"]
    assert [item["type"] for item in output] == ["message"]


@pytest.mark.parametrize("model", ["", "model-router"])
def test_the_model_that_the_reply_names_decides(model):
    assert_untouched(Turn(Text(WHOLE)), model=model, named="gpt-5.5")
    assert_untouched(Turn(Call("functions.Run", {}, id="call_1")), model=model, named="gpt-5.5")
    assert calls_in(message_for(Turn(Text(WHOLE)), model=model, named="gpt-oss-120b")) == [LIST]


# 8. Ordinary text still streams.


@pytest.mark.parametrize(
    "shown, held",
    [
        ("<div>a <| b, <tool_call> ", ""),
        ("a ", "<|tool_calls_sec"),
        ("<|tool_calls_section_begin|> is a token", ""),
        (f"{WHOLE} and", ""),
        (f"```\n{WHOLE[:60]}", ""),
        ("a ", WHOLE),
    ],
    ids=range(6),
)
def test_only_what_may_be_a_call_is_held_back(shown, held):
    plan = claude_code_plan()
    *stream, _, _, _, _ = stream_of(plan, Turn(Text(shown + held), piece=1))
    events = events_in(b"".join(map(plan.pipeline.feed, stream)).splitlines())
    assert "".join(event.get("delta", {}).get("text", "") for event in events) == shown


# 9. The user is told. tests/gateway/proxy/test_repairs.py follows it from here.


def test_each_repair_is_reported():
    kinds = set()
    for part in (
        Text(WHOLE),
        Text(OTHER_MARKUP[0]),
        Thought("hmm"),
        Call("Run", '{"wait": 1.0}'),
        Call("apply_patch", {"patch": "*** Begin Patch\n*** End Patch"}),
        Call("functions.Run", {}),
    ):
        plan = codex_plan()
        events_for(plan, Turn(part))
        (kind,) = plan.pipeline.repairs
        kinds.add(kind)
    assert len(kinds) == 6
    plan = codex_plan()
    events_for(plan, Turn(LIST, Call("apply_patch", {"input": "*** Begin Patch\n*** End Patch\n"})))
    assert plan.pipeline.repairs == []


# Any stream.

FRAGMENTS = st.one_of(
    st.sampled_from(["a", " ", "\n", "\n\n", "\r", "<", "é😀", "`", "```", "~~~", "> ", "    "]),
    st.sampled_from([kimi(LIST), kimi(LIST, gap=" "), WHOLE]),
    st.builds(lambda text, end: text[:end], st.sampled_from(ALL_MARKUP), st.integers(1, 150)),
)
TEXTS = st.lists(FRAGMENTS, max_size=5).map("".join)


def message_in_pieces(thought, text, cuts):
    parts = []
    for kind, whole in ((Thought, thought), (Text, text)):
        edges = sorted({0, len(whole), *(cut % (len(whole) + 1) for cut in cuts)})
        parts += [kind(whole[start:end]) for start, end in zip(edges, edges[1:])]
    return message_for(Turn(*parts, piece=10_000))


@settings(max_examples=6 * settings.default.max_examples)
@given(TEXTS, TEXTS, st.lists(st.integers(0, 1000), max_size=30))
def test_any_split_gives_the_same_and_only_a_whole_call_at_the_end_changes_text(
    thought, text, cuts
):
    message = message_in_pieces(thought, text, cuts)
    assert message == message_in_pieces(thought, text, [])
    new_thought = "".join(block["thinking"] for block in of_type(message, "thinking"))
    if not calls_in(message):
        assert (new_thought, text_of(message)) == (thought, text)
        return
    before, after = (text, text_of(message)) if text.strip() else (thought, new_thought)
    assert before.startswith(after)
    removed = before[len(after) :]
    count = 0
    for markup in (kimi(LIST), kimi(LIST, gap=" "), WHOLE):
        count += removed.count(markup)
        removed = removed.replace(markup, "")
    assert (removed.strip(), calls_in(message)) == ("", [LIST] * count)
