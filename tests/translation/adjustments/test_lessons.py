"""For which requests a lesson holds, and how it is tested again."""

import json
import time

import pytest
from desk import Desk, messages, request, unexplained
from foundry import Refusal
from foundry.rules import claude_error, openai_error
from wire import IMAGE, PDF, THINK, assistant, tool, user

from afclaude_gateway.commands.status_line import format_line
from afclaude_gateway.sessions import session_files
from afclaude_translation.adjustments import lessons
from afclaude_translation.adjustments.actions import Adjustment
from afclaude_translation.adjustments.experiment import Suspect
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import digest

AGENT = THINK | {"tools": [tool()], "max_tokens": 32000}
FORCED = {"tool_choice": {"type": "tool", "name": "lookup"}}


@pytest.fixture
def wait(monkeypatch):
    """A function that moves the wall clock by some seconds."""
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def with_pattern(pattern):
    return [tool(schema={"type": "object", "properties": {"key": {"pattern": pattern}}})]


@pytest.mark.parametrize(
    ("is_refused", "mistake", "other", "kept"),
    [
        (lambda seen: "1.5" in seen.flat, {"temperature": 1.5}, {"temperature": 0}, "temperature"),
        (
            lambda seen: "thinking" in seen.body and "tool_choice" in seen.body,
            AGENT | FORCED,
            AGENT,
            "thinking",
        ),
        (
            lambda seen: "(?" in seen.flat,
            {"tools": with_pattern("(?x)")},
            {"tools": with_pattern("^a$")},
            "pattern",
        ),
        (
            lambda seen: "gold" in seen.flat,
            {"service_tier": "gold"},
            {"service_tier": "auto"},
            "service_tier",
        ),
    ],
)
def test_one_requests_mistake_costs_no_other_request_anything(is_refused, mistake, other, kept):
    desk = Desk("messages")
    desk.refuse_when(is_refused)
    for _ in range(8):
        desk.ask("hi", **mistake)
        assert f'"{kept}":' in desk.ask("hi", **other).flat
    refusals = desk.refusals
    assert f'"{kept}":' not in desk.ask("hi", **mistake).flat
    assert desk.refusals == refusals


def test_a_second_wrong_value_does_not_make_it_the_deployments_limit():
    desk = Desk("messages")
    desk.refuse_when(lambda seen: seen.body.get("temperature", 0) > 1)
    for temperature in (1.5, 1.5, 1.5, 1.5, 1.6, 1.7):
        desk.ask("hi", temperature=temperature)
    assert desk.ask("hi", temperature=0).body["temperature"] == 0


def test_a_deployments_limit_is_found_by_a_minimal_request_and_then_holds_for_every_value():
    desk = Desk("responses")
    desk.hides_reasons = True
    for _ in range(5):
        desk.ask("hi", temperature=0.2)
    del desk.history[:]
    for temperature in (0.3, 0.4):
        desk.ask("hi", temperature=temperature)
    refused = [seen for seen in desk.history if seen.status != 200]
    assert [("Say OK." in seen.flat) for seen in refused] == [True, True]


def test_a_setting_that_is_refused_by_name_while_reasoning_stays_without_reasoning(monkeypatch):
    monkeypatch.setattr("foundry.rules.check_responses", lambda *_: None)
    desk = Desk("responses")
    desk.refuse_when(
        lambda seen: "temperature" in seen.body and '"none"' not in seen.flat,
        openai_error("Unsupported parameter: 'temperature' is not supported with this model."),
    )
    assert "temperature" not in desk.ask("hi", temperature=0.2, **THINK).body
    assert desk.ask("hi", temperature=0.2, thinking={"type": "disabled"}).body["temperature"]


def test_a_refusal_by_chance_is_answered_by_the_same_request():
    desk = Desk("messages")
    desk.refuse_when(lambda seen: len(desk.history) == 1)
    assert desk.ask("hi", **AGENT).raw == desk.history[0].raw


def test_a_lesson_is_tested_soon_then_seldom_and_goes_once_the_deployment_has_changed(wait):
    desk = Desk("responses", "ember")
    desk.ask("hi", max_tokens=32000)
    tested_after = []
    for minute in range(1, 300):
        wait(60)
        refusals = desk.refusals
        assert desk.ask("hi", max_tokens=32000).output_limit == 16384
        if desk.refusals > refusals:
            tested_after.append(minute)
            assert "Say OK." in desk.history[-2].flat
    assert tested_after == [2, 10, 40, 140, 240]
    desk.deployment.output_cap = 128_000
    wait(2 * 3600)
    assert desk.ask("hi", max_tokens=32000).output_limit == 32000
    assert desk.adjustments == []


def test_a_leftover_suspect_does_not_turn_the_test_of_a_lesson_into_a_new_search(wait):
    desk = Desk("messages")
    desk.refuse_when(lambda seen: "1.5" in seen.flat)
    for _ in range(4):
        desk.ask("hi", temperature=1.5, **AGENT)
    kind = f"messages {lessons.options_of(request('messages', messages(temperature=1.5, **AGENT)))}"
    desk.known.suspects[kind] = [Suspect(((Adjustment("drop", "metadata"),),), 1)]
    wait(200)
    sent = len(desk.history)
    desk.ask("hi", temperature=1.5, **AGENT)
    turns = [seen for seen in desk.history[sent:] if seen.tools]
    assert [seen.status for seen in turns] == [400, 400, 200]
    assert desk.known.suspects[kind] == [Suspect(((Adjustment("drop", "metadata"),),), 1)]


def test_a_route_that_was_given_up_is_tested_again(wait):
    desk = Desk("openai", "cedar")
    desk.ask("hi")
    desk.refuse_when(lambda seen: seen.route == "responses")
    assert desk.ask("hi", **AGENT).route == "chat"
    desk.rules.clear()
    wait(120)
    assert desk.ask("hi", **AGENT).body["reasoning"]["effort"] == "high"


@pytest.mark.parametrize("refusals", range(1, 9))
def test_a_moment_of_refusals_does_not_move_gpt_to_chat(refusals):
    desk = Desk("openai", "cedar")
    desk.ask("hi")
    desk.refuse_when(lambda seen: len(desk.history) <= 1 + refusals)
    for _ in range(3):
        try:
            assert desk.ask("hi", **AGENT).route == "responses"
        except GatewayError as error:
            assert error.blocks_target
    assert desk.seen.body["reasoning"]["effort"] == "high"


def test_a_lesson_and_a_suspect_of_version_2_open_and_are_tested_again(tmp_path, wait):
    drop = {"action": "drop", "subject": "thinking", "value": None, "lasting": True}
    suspect = {"refusals": 1, "options": [{"change": [drop | {"subject": "top_k"}]}]}
    facts = {"v": 2, "since": time.time(), "api": "anthropic", "proven": True}
    facts |= {"lessons": {"messages": [drop]}, "suspects": {"messages": [suspect]}}
    path = tmp_path / "learned" / f"{digest('https://desk.test amber', 16)}.json"
    path.parent.mkdir()
    path.write_text(json.dumps(facts))
    desk = Desk("messages", AFClaude__Home=str(tmp_path))
    desk.refuse_when(lambda seen: "top_k" in seen.body)
    seen = desk.ask("hi", top_k=5, top_p=0.5, **THINK)
    assert ("thinking" in seen.body, "top_p" in seen.body) == (False, True)
    wait(120)
    assert "thinking" in desk.ask("hi", **THINK).body
    assert "thinking" not in path.read_text()


def test_the_status_line_says_what_is_reduced_and_for_how_long(tmp_path, wait):
    desk = Desk("responses", "ember", AFClaude__Home=str(tmp_path))

    def line():
        desk.ask("hi", headers={"x-claude-code-session-id": "one"}, **AGENT)
        return format_line(session_files.read(tmp_path, "one"), "asked", time.time())

    assert "reduced effort" in line() and "output limit" in line()
    desk.deployment = Desk("responses").deployment
    wait(120)
    assert "reduced" not in line()


def test_a_target_that_refuses_a_minimal_request_is_at_fault_and_teaches_nothing():
    desk = Desk("openai", "flint")
    desk.ask("hi")
    lessons = desk.adjustments
    desk.refuse_when(lambda seen: True, openai_error("The offer has been suspended."))
    with pytest.raises(GatewayError, match="suspended") as refusal:
        desk.ask("hi", temperature=0.5)
    assert refusal.value.blocks_target
    assert desk.adjustments == lessons


def test_an_experiment_invents_no_error():
    desk = Desk("responses")
    desk.refuse_when(lambda seen: "previous_response_id" in seen.body, openai_error("Wrong call."))
    with pytest.raises(GatewayError, match="Wrong call"):
        body = {"input": "hi", "previous_response_id": "resp_1", "stream": True}
        desk.exchange(request("responses", body))


@pytest.mark.parametrize(
    "refusal", [unexplained(), claude_error("inference_geo: Extra inputs are not permitted")]
)
@pytest.mark.parametrize("policy", ["auto", "strict"])
def test_the_place_of_inference_is_never_left_out(refusal, policy):
    desk = Desk("messages", Foundry__AnthropicBody=policy)
    desk.refuse_when(lambda seen: "inference_geo" in seen.body, refusal)
    with pytest.raises(GatewayError):
        desk.ask("hi", inference_geo="eu")


@pytest.mark.parametrize("attachment", [IMAGE, PDF], ids=["image", "document"])
@pytest.mark.parametrize("route", ["messages", "chat", "responses"])
def test_a_model_that_takes_no_attachment_is_found_out_in_any_words(route, attachment):
    desk = Desk(route)
    desk.refuse_when(lambda seen: seen.images or seen.files)
    history = [user("Look.", attachment), assistant("Seen."), "Go on."]
    assert "left out here" in desk.ask(*history, temperature=1).flat
    refusals = desk.refusals
    desk.ask(*history, "More.")
    assert desk.refusals == refusals


def test_words_alone_do_not_show_that_a_model_takes_no_images():
    other = {"type": "image", "source": IMAGE["source"] | {"data": "Qk0="}}
    desk = Desk("responses")
    desk.refuse_when(lambda seen: "Qk0=" in seen.flat, openai_error("This image is not supported."))
    desk.ask(user("Look.", other), assistant("Seen."), "Go on.")
    assert desk.ask(user("Look.", IMAGE), assistant("Seen."), "Go on.").images


def test_one_damaged_image_is_found_in_any_words_and_the_others_stay():
    damaged = {"type": "image", "source": IMAGE["source"] | {"data": "Qk0="}}
    desk = Desk("responses")
    desk.refuse_when(lambda seen: "Qk0=" in seen.flat)
    seen = desk.ask(user("Look.", IMAGE, damaged), assistant("Seen."), "Go on.")
    assert len(seen.images) == 1


@pytest.mark.parametrize(
    "route, wording, mistake, other",
    [
        (
            "messages",
            "output_config.effort 'max' is not supported when thinking is disabled.",
            {"output_config": {"effort": "max"}},
            {"output_config": {"effort": "high"}},
        ),
        (
            "responses",
            "Unsupported value: 'reasoning.summary' does not support 'concise' with this model.",
            {"reasoning": {"summary": "concise"}},
            {"reasoning": {"summary": "auto"}},
        ),
        (
            "chat",
            "max_tokens is too large beside that seed, and must be <= 300",
            {"max_tokens": 8000, "seed": 7},
            {"max_tokens": 8000},
        ),
    ],
)
def test_a_refusals_words_alone_take_nothing_from_other_requests(route, wording, mistake, other):
    desk = Desk(route)
    refusal = Refusal(400, {"error": {"message": wording}})
    desk.refuse_when(lambda seen: mistake.items() <= seen.body.items(), refusal)
    question = {"input": "hi"} if route == "responses" else messages("hi")
    desk.deliver(request(route, question | mistake))
    assert other.items() <= desk.deliver(request(route, question | other)).body.items()


@pytest.mark.parametrize("dialect, route", [("messages", "responses"), ("chat", "messages")])
def test_the_place_of_inference_is_not_lost_in_translation(dialect, route):
    desk = Desk(route)
    with pytest.raises(GatewayError, match="'inference_geo' is not supported"):
        desk.deliver(request(dialect, messages("hi", inference_geo="us")))
    assert desk.history == []
    assert desk.deliver(request(dialect, messages("hi", inference_geo="global"))).status == 200


def test_the_client_gets_the_first_refusal_and_not_that_of_an_experiment():
    desk = Desk("messages")
    desk.refuse_when(lambda seen: "temperature" in seen.body, claude_error("The first."))
    desk.refuse_when(lambda seen: "quince" in seen.flat, claude_error("A later one."))
    with pytest.raises(GatewayError, match="The first"):
        desk.ask("quince", temperature=1)


def test_a_change_that_cannot_be_made_does_not_replace_the_refusal():
    desk = Desk("responses")
    desk.refuse_when(lambda seen: "conversation" in seen.body, openai_error("Wrong call."))
    with pytest.raises(GatewayError, match="Wrong call"):
        desk.exchange(request("responses", {"input": "hi", "conversation": "c", "stream": True}))


@pytest.mark.parametrize("code", ["content_filter", "cyber_policy"])
def test_a_filtered_prompt_is_sent_once(code):
    desk = Desk("responses")
    desk.refuse_when(lambda seen: True, Refusal(400, {"error": {"code": code, "message": "No."}}))
    with pytest.raises(GatewayError):
        desk.ask("hi", temperature=1)
    assert len(desk.history) == 1


@pytest.mark.parametrize("hides_reasons", [False, True])
@pytest.mark.parametrize("effort", ["none", "high", None])
def test_tools_go_to_responses_where_chat_takes_them_with_no_effort(effort, hides_reasons, wait):
    no_none = "Unsupported value: 'reasoning_effort' does not support 'none' with this model."
    no_tools = "Function tools with reasoning_effort are not supported for this model."
    desk = Desk("responses", Foundry__Api="openai")
    desk.hides_reasons = hides_reasons
    desk.refuse_when(lambda seen: '"none"' in seen.flat, openai_error(no_none))
    desk.refuse_when(lambda seen: seen.route == "chat" and seen.tools, openai_error(no_tools))
    function = {"name": "lookup", "parameters": tool()["input_schema"]}
    plain = {"messages": [user("hi")], "reasoning_effort": effort}
    with_tools = plain | {"tools": [{"type": "function", "function": function}]}
    for seconds in (0, 0, 0, 0, 0, 200, 7000):
        wait(seconds)
        seen = desk.deliver(request("chat", with_tools))
        assert (seen.route, list(seen.tools)) == ("responses", ["lookup"])
        assert effort != "high" or seen.body["reasoning"]["effort"] == "high"
    sent = len(desk.history)
    desk.deliver(request("chat", with_tools))
    assert "chat" not in [seen.route for seen in desk.history[sent:]]
    assert desk.deliver(request("chat", plain)).route == "chat"
