"""Message threads are relayed as they are, or refused so that the client sends everything."""

import json

import pytest
from anthropic import beta_tool
from desk import Desk, messages, request
from foundry import Call, Refusal, Text, Turn
from foundry.claude_rules import THREADS_BETA, claude_error
from foundry.claude_state import thread_error
from misbehaving import CLAUDE_CODE
from wire import result, tool, user

from afclaude_translation import planner
from afclaude_translation.adjustments.actions import Adjustment
from afclaude_translation.errors import GatewayError, render_error

BETA = {"anthropic-beta": THREADS_BETA}
CREATE = {"type": "create"}
RULE = "Answer as a pilot."


def continuing(reply_id):
    return {"type": "continue", "previous_message_id": reply_id}


def keeping_threads(**variables):
    desk = Desk("messages", **variables)
    desk.deployment.threads = {}
    return desk


def refusal_of(desk, thread, headers=BETA, **fields):
    """Returns the status and the code by which the SDK knows what to do."""
    with pytest.raises(GatewayError) as raised:
        desk.ask("hi", thread=thread, headers=headers, **fields)
    body = render_error(raised.value, "messages")
    return raised.value.status, body["error"]["details"]["error_code"]


UNSUPPORTED = (400, "thread_unsupported_request")
each_step = pytest.mark.parametrize("thread", [CREATE, continuing("msg_1")], ids=["new", "later"])


def test_a_thread_is_relayed_even_with_no_new_message():
    desk = keeping_threads()
    first = messages("Find it.", system=RULE, tools=[tool()], thread=CREATE)
    reply = json.loads(desk.exchange(request("messages", first, BETA), Turn(Call("f", {}, "c"))))
    later = messages(user(result("c")), thread=continuing(reply["id"]))
    reply = json.loads(desk.exchange(request("messages", later, BETA)))
    empty = messages(thread=continuing(reply["id"]))
    planner.validate("messages", empty)
    seen = desk.deliver(request("messages", empty, BETA))
    assert (seen.body["system"], list(seen.tools), len(seen.history)) == (RULE, ["lookup"], 4)


@each_step
@pytest.mark.parametrize(
    ("make_desk", "options"),
    [
        (lambda: Desk("chat"), {}),
        (lambda: Desk("responses"), {}),
        (lambda: keeping_threads(Foundry__AnthropicBody="strict"), {}),
        (keeping_threads, {"headers": BETA | CLAUDE_CODE}),
        (keeping_threads, {"safeguards": [{"type": "dangerous_tool_use"}]}),
    ],
    ids=["chat", "responses", "strict", "Claude Code", "auto mode"],
)
def test_a_thread_that_cannot_be_relayed_is_refused_before_it_is_sent(make_desk, options, thread):
    desk = make_desk()
    assert refusal_of(desk, thread, **options) == UNSUPPORTED
    assert not [seen for seen in desk.history if "Say OK" not in seen.flat]


@each_step
@pytest.mark.parametrize("hides_reasons", [False, True])
@pytest.mark.parametrize("headers", [BETA, {}], ids=["flag", "no flag"])
def test_a_claude_without_threads_gets_no_experiment(thread, hides_reasons, headers):
    desk = Desk("messages")
    desk.hides_reasons = hides_reasons
    assert refusal_of(desk, thread, headers) == UNSUPPORTED
    assert (len(desk.history), desk.adjustments) == (1, [])


@pytest.mark.parametrize(
    "lesson", [Adjustment("drop", "thread"), Adjustment("tool_choice_in_words")], ids=str
)
def test_no_lesson_edits_a_thread(lesson):
    desk = keeping_threads()
    desk.known.learn("messages", lesson, "*", desk.known.since)
    desk.refuse_when(lambda seen: "tool_choice" in seen.body)
    assert refusal_of(desk, CREATE, tools=[tool()], tool_choice={"type": "any"}) == UNSUPPORTED
    assert desk.refusals == len(desk.history)


@pytest.mark.parametrize(
    ("status", "code"),
    [(404, "thread_not_found"), (400, "thread_already_continued"), UNSUPPORTED],
)
def test_claudes_own_word_about_a_thread_reaches_the_client_at_once(status, code):
    desk = keeping_threads()
    desk.ask("hello")
    desk.refuse_when(lambda seen: True, thread_error(status, code))
    assert refusal_of(desk, continuing("msg_1")) == (status, code)
    assert desk.refusals == 1
    assert desk.known.is_accessible


def test_a_thread_that_is_too_long_says_that():
    desk = keeping_threads()
    desk.refuse_when(lambda seen: True, claude_error("prompt is too long: 9 tokens > 8 maximum"))
    with pytest.raises(GatewayError) as raised:
        desk.ask("hi", thread=CREATE, headers=BETA)
    assert raised.value.overflow


# The tool runner of Anthropic's SDK uses threads unasked.


def run_tools(gateway, foundries, stream=False, at_second_call=lambda: None):
    """Runs a task of three calls, and returns the requests that were answered."""
    calls = []

    @beta_tool
    def lookup(key: str) -> str:
        """Looks a key up."""
        calls.append(key)
        if len(calls) == 2:
            at_second_call()
        return "found"

    def model(seen):
        return Turn(Text("Done.") if len(seen.results) == 3 else Call("lookup", {"key": "k"}))

    task = foundries[0].script(model)
    for foundry in foundries:
        foundry.scripts[task] = [model]
    runner = gateway.anthropic.beta.messages.tool_runner(
        model="main", tools=[lookup], system=RULE, stream=stream, **messages(task)
    )
    assert runner.until_done().content[0].text == "Done."
    answered = [seen for foundry in foundries for seen in foundry.accepted(task)]
    assert [RULE in seen.flat and "lookup" in seen.tools for seen in answered] == [True] * 4
    return answered


def serve_two(lab, second, **settings):
    foundries = [lab.foundry, lab.another_foundry()]
    chain = []
    for foundry, deployment in zip(foundries, ("amber", second)):
        foundry.deployments["amber"].threads = {}
        chain.append({"Endpoint": foundry.url, "Deployment": deployment})
    return lab.serve(config={"Models": {"main": chain}, **settings}), foundries


def test_a_balanced_model_keeps_each_thread_where_it_began(lab):
    gateway, foundries = serve_two(lab, "amber", Routing="balanced")
    for stream in (False, True, False):
        answered = run_tools(gateway, foundries, stream)
        assert [seen.thread["type"] for seen in answered] == ["create", *["continue"] * 3]
    assert all(any(seen.thread for seen in foundry.seen) for foundry in foundries)


@pytest.mark.parametrize("fallback", ["amber", "basalt", "cedar"])
def test_the_tool_runner_keeps_its_task_through_a_failover(lab, foundry, fallback):
    def go_down():
        foundry.denial = Refusal(503, b"Down")

    gateway, foundries = serve_two(lab, fallback)
    answered = run_tools(gateway, foundries, at_second_call=go_down)
    assert [seen.deployment for seen in answered] == ["amber", "amber", fallback, fallback]
