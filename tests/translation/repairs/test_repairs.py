"""The six kinds of repair."""

import gc
import json

import pytest
from foundry import Call, Search, Text, Thought, Turn
from misbehaving import (
    CODEX_TOOLS,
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
)
from wire import assistant, of_type, result, text_of, use, user

from afclaude_translation import tools
from afclaude_translation.errors import GatewayError

both_routes = pytest.mark.parametrize("route", ["chat", "responses"])
AWKWARD = Call("Run", {"line": ' a < b && "é"\n```\n\\n\n', "wait": 5, "names": ["7", None]})
PATCH = "*** Begin Patch\n*** Add File: a\n+*** End Patch ***\n+1.0\n*** End Patch"
STARRED = PATCH.replace("Patch\n", "Patch ***\n", 1) + " ***"


@both_routes
@pytest.mark.parametrize("part", [Text, Thought])
@pytest.mark.parametrize(
    "markup",
    [
        kimi(AWKWARD, LIST),
        kimi(AWKWARD, LIST, gap=" \n"),
        kimi(AWKWARD) + "\n" + kimi(LIST),
        dsml(AWKWARD, LIST),
        dsml(AWKWARD, LIST, section="function_calls"),
        dsml(AWKWARD, LIST, mark="｜｜DSML｜｜ ", section="calls"),
    ],
    ids=range(6),
)
def test_reserved_tokens_become_calls(markup, part, route):
    words = "Use `ls`:\n```\nls\n```\n> so\n\n"
    message = message_for(Turn(part(f"{words}{markup}\n")), route=route)
    said = message["content"][0]
    assert (said.get("text") or said["thinking"], message["stop_reason"]) == (words, "tool_use")
    assert calls_in(message) == [AWKWARD, LIST]
    assert len({block["id"] for block in of_type(message, "tool_use")}) == 2


def test_white_space_around_a_recovered_call_makes_no_text_block():
    for turn in (Turn(Text(f"\n\n{dsml(LIST)}")), Turn(Thought(kimi(LIST)), Text("\n "))):
        message = message_for(turn)
        assert (calls_in(message), of_type(message, "text")) == ([LIST], [])


def test_a_recovered_call_has_the_clients_name_and_a_new_id_in_kimis_form():
    call = Call(tools.safe_name("look.up"), {"key": "k"})
    used = f"functions.{call.name}:0"
    message = message_for(Turn(Text(kimi(call))), assistant(use(used)), user(result(used)))
    (block,) = message["content"]
    assert (block["name"], block["id"]) == ("look.up", f"functions.{call.name}:2")


@both_routes
def test_codex_gets_a_recovered_patch_as_its_own_kind_of_call(route):
    turn = Turn(Text(dsml(Call("apply_patch", {"input": PATCH}))))
    (item,) = response_for(turn, route=route)["output"]
    assert (item["type"], item["input"]) == ("custom_tool_call", PATCH)


@pytest.mark.parametrize(
    "turn",
    [
        *(Turn(Text(f"Now. {markup}\n")) for markup in OTHER_MARKUP),
        Turn(Thought(OTHER_MARKUP[0])),
        Turn(Text(dsml(LIST).partition("\n")[2])),
        Turn(Text(kimi(LIST).removesuffix("_end|>"))),
        Turn(Text("Now."), stop="tool_calls"),
    ],
)
def test_the_client_asks_again_for_a_call_that_cannot_be_read(turn):
    message = message_for(turn)
    assert (calls_in(message), message["stop_reason"]) == ([], "tool_use")
    assert response_for(turn, route="chat")["end_turn"] is False


@both_routes
@pytest.mark.parametrize(
    "turn, failure",
    [
        (Turn(), "gave no answer"),
        (Turn(Thought("hmm"), Text(" \n")), "gave no answer"),
        (Turn(Text(OTHER_MARKUP[0])), "could not be read"),
    ],
)
def test_codex_asks_again_once_with_a_reminder_and_then_fails(turn, failure, route):
    first = response_for(turn, route=route)
    assert first["end_turn"] is False
    again = codex_plan(*first["output"], route=route)
    last = (again.upstream.body.get("input") or again.upstream.body["messages"])[-1]
    assert last["role"] == "user" and "Your " in json.dumps(last)
    with pytest.raises(GatewayError, match=failure) as raised:
        events_for(again, turn)
    assert raised.value.code == "invalid_prompt"
    assert again.pipeline.report.usage.input == 100
    later = response_for(turn, *first["output"], {"role": "user", "content": "on"}, route=route)
    assert later["end_turn"] is False


def test_a_reminder_also_reaches_a_model_whose_requests_are_relayed():
    plan = codex_plan(*response_for(Turn())["output"], model="gpt-5.5")
    assert "Go on with the task" in plan.upstream.body["input"][-1]["content"][0]["text"]


def test_silence_is_left_to_claude_code():
    assert message_for(Turn(Thought("hmm")))["stop_reason"] == "end_turn"


@pytest.mark.parametrize(
    "sent, received",
    [
        ('{"line": "\\" 2.0", "wait": 10000.0}', '{"line": "\\" 2.0", "wait": 10000}'),
        ('{"a":[-1.00,1.5,1.05,1.0e3,10.01]}', '{"a":[-1,1.5,1.05,1.0e3,10.01]}'),
        ('{"wait": 1.0, "line', '{"wait": 1.0, "line'),
    ],
)
def test_codex_gets_whole_numbers_without_a_fraction(sent, received):
    assert response_for(Turn(Call("Run", sent)))["output"][0]["arguments"] == received


def test_claude_code_gets_numbers_as_they_are():
    (call,) = calls_in(message_for(Turn(Call("Run", '{"wait": 1.0}'))))
    assert type(call.arguments["wait"]) is float


@pytest.mark.parametrize(
    "arguments",
    [
        {"patch": PATCH},
        {"command": ["apply_patch", PATCH]},
        json.dumps(["apply_patch", PATCH]),
        json.dumps(json.dumps({"input": PATCH})),
        {"input": json.dumps({"input": PATCH})},
        {"input": json.dumps(PATCH)},
        {"input": json.dumps(PATCH)[1:-1]},
        {"input": STARRED},
        STARRED,
    ],
    ids=range(9),
)
def test_one_whole_patch_is_unwrapped(arguments):
    assert response_for(Turn(Call("apply_patch", arguments)))["output"][0]["input"] == PATCH


@pytest.mark.parametrize(
    "arguments",
    [
        {"patch": PATCH.removesuffix("*** End Patch")},
        {"patch": f"{PATCH}\n{PATCH}"},
        {"one": PATCH, "two": PATCH[:30]},
        {"patch": PATCH, "workdir": "elsewhere"},
        f'{{"patch": "", "patch": {json.dumps(PATCH)}}}',
        json.dumps({"patch": PATCH})[:-1],
    ],
    ids=range(6),
)
def test_a_patch_that_would_have_to_be_guessed_is_not(arguments):
    call = Call("apply_patch", arguments)
    assert response_for(Turn(call))["output"][0]["input"] == call.raw


@pytest.mark.parametrize(
    "sent, received",
    [
        ("functions.Run", "Run"),
        ("functions.Run<|channel|>commentary", "Run"),
        (tools.safe_name("look.up") + "<|channel|>analysis", "look.up"),
        ("functions.run", "functions.run"),
        ("tools.Run", "tools.Run"),
        ("Run<|end|>", "Run<|end|>"),
    ],
)
def test_a_name_loses_only_harmonys_prefix_and_channel(sent, received):
    assert calls_in(message_for(Turn(Call(sent, {})))) == [Call(received, {})]


def test_codex_keeps_its_web_search_and_its_reasoning_options():
    search = {"type": "web_search", "external_web_access": False}
    plan = codex_plan(tools=[*CODEX_TOOLS, search], reasoning={"summary": "auto"})
    assert (plan.upstream.body["tools"][-1], plan.notes) == (search, [])
    assert plan.upstream.body["reasoning"] == {"summary": "auto"}
    turn = Turn(Search("quince", "https://a.example"), Text("A fruit."))
    found, _ = events_for(plan, turn)[-1]["response"]["output"]
    assert (found["type"], found["action"]["query"]) == ("web_search_call", "quince")


def test_a_request_with_no_translation_is_still_relayed():
    plan = codex_plan(previous_response_id="resp_1")
    assert not plan.upstream.translated and "could not check" in plan.notes[0]


def test_code_after_think_tags_keeps_its_indent():
    message = message_for(Turn(Text("<think>a</think>\n\n    code"), piece=1))
    assert text_of(message) == "    code"


def test_the_stage_leaves_no_cycle_that_would_keep_the_request():
    def count():  # other tests may still hold some
        return sum(type(each).__name__ in ("RepairStage", "Holder") for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = count()
        events_for(claude_code_plan(), Turn(Text(f"Now. {dsml(LIST)}")))
        assert count() == before
    finally:
        gc.enable()
