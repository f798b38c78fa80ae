"""KeepCache: what is refreshed, for how long, and all the reasons to send nothing."""

import asyncio
import gc
import json
import os
import subprocess
import sys
import time
from asyncio import sleep
from unittest import mock

import pytest
from desk import Desk, request
from paused_work import OPUS, claude_code_headers, live, turn_body

from afclaude_gateway.azure import tokens
from afclaude_gateway.config import loader
from afclaude_gateway.proxy.deployments import Deployments
from afclaude_gateway.proxy.pricing import Pricing
from afclaude_gateway.proxy.refresh import Refresh
from afclaude_gateway.reports import page, summaries
from afclaude_gateway.storage import sessions
from afclaude_gateway.storage.usage_log import UsageLog
from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

HOUR = 3600
FIRST = ["task:95000"]
SECOND = [*FIRST, "go on:500"]
CODEX = {"session-id": "one", "thread-id": "one", "originator": "codex-tui"}


@pytest.fixture
def pause(tmp_path):
    """Runs a turn, then `meanwhile`, a pause and, if it ends, a second turn."""

    def run(seconds=HOUR, meanwhile=None, ends=False, headers=None, fields=(), **settings):
        async def story(work):
            await work.send(turn_body(FIRST, **dict(fields)), headers)
            if meanwhile and (waiting := meanwhile(work)):
                await waiting
            await sleep(seconds)
            if ends:
                work.read = (await work.send(turn_body(SECOND, **dict(fields)), headers)).cached

        return live(story, tmp_path, **settings)

    return run


def refusing(condition, status=400):
    def arrange(work):
        work.claude.status_for = lambda body, host: status if condition(body) else 200

    return arrange


def report_of(work):
    settings = work.dispatcher.settings
    pricing = Pricing(Deployments(settings))
    rows = summaries.price(UsageLog(settings.app.home).read("0000", "9999").rows, pricing)
    return summaries.pauses_note(rows, pricing), page.render(rows, pricing, {}, [])


@pytest.mark.parametrize(
    "model, count", [("claude-sonnet-5-5", 3), (OPUS, 6), ("claude-fable-5-1", 12)]
)
def test_a_pause_costs_at_most_a_quarter_of_a_rewrite(pause, model, count):
    work = pause(48 * HOUR, model=model)
    assert len(work.refreshes) == count
    assert sum(charge.usd for charge in work.refreshes) <= work.claude.charges[0].usd / 4
    assert not [each for each in gc.get_objects() if type(each) is Refresh]


def test_a_refresh_is_the_turn_without_an_answer_and_the_next_turn_reads_it(pause):
    fields = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}
    work = pause(1200, ends=True, fields=fields)
    assert work.read == 100_000
    assert work.refreshes[0].body == work.claude.charges[0].body | {
        "max_tokens": 0,
        "stream": False,
    }
    note, markup = report_of(work)
    assert note == "KeepCache spent $0.08 on 4 refreshes and saved $0.48: a gain of $0.40."
    assert note in markup


def test_a_loss_is_reported(pause):
    note, _ = report_of(pause(2 * HOUR, ends=True))
    assert "saved $0.00: a loss of $0.12. Prompt caches that expired in pauses cost $0.48" in note
    assert "config set" not in note


def test_it_is_off_until_it_is_turned_on_and_usage_gives_the_command(pause):
    work = pause(600, ends=True, Foundry__KeepCache="")
    assert not work.refreshes
    for text in report_of(work):
        assert "cost $0.48" in text and "afclaude config set KeepCache true" in text


@pytest.mark.parametrize(
    "headers",
    [
        {},
        claude_code_headers(entry="sdk-cli"),
        claude_code_headers(entry="sdk-ts"),
        claude_code_headers() | {"x-claude-code-agent-id": "a"},
    ],
)
def test_only_an_interactive_main_thread_is_kept(pause, headers):
    assert not pause(headers=headers).refreshes


@pytest.mark.parametrize(
    "headers, is_kept",
    [
        (CODEX, True),
        (CODEX | {"originator": "codex_exec"}, False),
        (CODEX | {"x-codex-turn-metadata": '{"thread_source": "subagent"}'}, False),
        ({"session-id": "one"}, False),
    ],
)
def test_codex_is_kept_where_a_person_sits_at_it(tmp_path, headers, is_kept):
    async def story(work):
        body = {"model": "main", "instructions": "system:5000", "input": "task:95000"}
        await work.send(body | {"stream": True}, headers, dialect="responses")
        await sleep(400)

    assert bool(live(story, tmp_path).refreshes) == is_kept


def side_question():
    body = turn_body([*FIRST, "by the way:50"])
    body["messages"][-2]["content"][-1] |= {"cache_control": {"type": "ephemeral"}}
    del body["messages"][-1]["content"][-1]["cache_control"]
    return body


@pytest.mark.parametrize(
    "side_call",
    [
        turn_body(["page:30000"], tools=[]),
        turn_body(["a:3000"], tools=[], thinking={}, system=[], stream=False),
        turn_body(["query:3000"], tools=[{"type": "web_search_20250305", "name": "web_search"}]),
        side_question(),
    ],
)
def test_a_side_call_does_not_take_the_place_of_the_conversation(pause, side_call):
    work = pause(meanwhile=lambda work: work.send(side_call))
    assert {charge.usage.input for charge in work.refreshes} == {100_000}


def test_the_lifetime_that_the_client_chose_stands(pause):
    assert not pause(3500, fields={"ttl": "1h"}).refreshes
    work = pause(48 * HOUR, fields={"ttl": "1h"})
    assert len(work.refreshes) == limits.KEPT_REQUEST_SECONDS // HOUR
    assert not any(charge.usage.written for charge in work.refreshes)


def test_a_deployment_that_refuses_zero_gets_a_limit_of_one(pause):
    work = pause(700, refusing(lambda body: body["max_tokens"] == 0), ends=True)
    assert work.read == 100_000


def test_thinking_on_a_budget_stays_and_its_stream_is_left_at_the_start(pause):
    fields = {"thinking": {"type": "enabled", "budget_tokens": 16000}}
    work = pause(400, refusing(lambda body: body["max_tokens"] <= 16000), fields=fields)
    assert [charge.usage.cached for charge in work.refreshes] == [100_000]
    assert len(work.claude.last_stream.pieces) == 2


@pytest.mark.parametrize("status, tries", [(400, 2), (429, 1), (503, 1)])
def test_a_refused_refresh_ends_there_teaches_nothing_and_never_fails_over(tmp_path, status, tries):
    chain = [{"Endpoint": f"https://{name}.test", "Deployment": "main"} for name in ("a", "b")]
    (tmp_path / "config.json").write_text(json.dumps({"Models": {"main": chain}}))

    async def story(work):
        await work.send(turn_body(FIRST))
        work.claude.status_for = lambda body, host: (
            status if host == "a.test" and body["max_tokens"] < 2 else 200
        )
        await sleep(290)
        await work.send(turn_body(SECOND))

    work = live(story, tmp_path, Foundry__Endpoint="", Foundry__Deployment="")
    assert len(work.claude.refused) == tries
    turns = [(each.host, each.body["max_tokens"]) for each in work.claude.charges]
    assert turns == [("a.test", 32000)] * 2


def test_refreshes_that_write_stop_for_the_deployment_and_the_user_is_told(tmp_path):
    async def story(work):
        for name in "abcde":
            await work.send(turn_body([f"{name}:95000"]), claude_code_headers(name))
        work.claude.entries.clear()
        await sleep(HOUR)
        await work.send(turn_body(FIRST))
        await sleep(HOUR)

    work = live(story, tmp_path)
    assert len(work.refreshes) == 2
    assert "KeepCache has stopped" in work.dispatcher.notices.warnings[0]


def test_nothing_is_sent_after_a_sleep_that_outlasts_the_cache(tmp_path):
    async def story(work):
        await work.send(turn_body(FIRST))
        await sleep(100)
        with mock.patch.object(time, "time", lambda awake=time.time: awake() + 1000):
            await sleep(HOUR)

    work = live(story, tmp_path)
    assert not work.refreshes
    assert len(UsageLog(tmp_path).read("0000", "9999").rows) == 1  # nor was one tried


def test_nothing_is_sent_if_the_token_comes_after_the_expiry(pause, monkeypatch):
    def slow_down(work):
        (target,) = work.dispatcher.settings.targets
        credential = tokens.credential_for(target.sign_in, target.endpoint.identity)
        monkeypatch.setattr(credential, "get", lambda: sleep(30, ""))

    assert not pause(meanwhile=slow_down).refreshes


def test_refreshes_count_against_the_budget_and_end_with_it(pause):
    assert len(pause(AFClaude__Budget__DailyUsd="0.53").refreshes) == 2


def test_turning_it_off_ends_the_refreshes_with_no_request_in_between(pause):
    async def turn_off(work):
        await sleep(400)
        work.edited = work.settings(Foundry__KeepCache="false")

    assert len(pause(meanwhile=turn_off).refreshes) == 1


def test_a_refresh_yields_while_the_target_throttles_real_requests(pause):
    async def throttle(work):
        await sleep(280)
        work.claude.status_for = lambda body, host: 429 if body["max_tokens"] > 1 else 200
        with pytest.raises(GatewayError):
            await work.send(turn_body(["other:100"]), {})

    assert not pause(meanwhile=throttle).refreshes


def test_kept_requests_stay_under_their_limit_and_the_newest_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "KEPT_REQUEST_BYTES", 2 * len(json.dumps(turn_body(FIRST))))

    async def story(work):
        for name in "abcd":
            await work.send(turn_body([f"{name}:95000"]), claude_code_headers(name))
        await sleep(400)

    refreshed = [each.body["messages"][0]["content"] for each in live(story, tmp_path).refreshes]
    assert [content[0]["text"] for content in refreshed] == ["c:95000", "d:95000"]


@pytest.mark.parametrize("ending, count", [("none", 6), ("exit", 0), ("clear", 0)])
def test_a_session_whose_client_has_gone_gets_nothing_more(pause, tmp_path, ending, count):
    process = os.getpid()
    if ending == "exit":
        with subprocess.Popen([sys.executable, "-c", ""]) as ended:
            process = ended.pid
    sessions.note_process(tmp_path, "one", process)
    if ending == "clear":
        sessions.note_process(tmp_path, "next", process)
    assert len(pause().refreshes) == count


def test_a_projects_file_cannot_turn_it_on(tmp_path, monkeypatch):
    settings = {"Endpoint": "mine", "Deployment": "main", "KeepCache": True}
    (tmp_path / "afclaude.config.json").write_text(json.dumps(settings))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GatewayError, match="KeepCache"):
        loader.load(None, {"AFClaude__Home": str(tmp_path / "home")})


def test_the_conversation_stays_with_its_kept_cache(tmp_path):
    chain = [{"Endpoint": f"https://{name}.test", "Deployment": "main"} for name in ("a", "b")]
    (tmp_path / "config.json").write_text(json.dumps({"Models": {"main": chain}}))

    async def story(work):
        work.claude.status_for = lambda body, host: 503 if host == "a.test" else 200
        await work.send(turn_body(FIRST))
        work.claude.status_for = lambda body, host: 200
        await asyncio.sleep(1500)
        assert (await work.send(turn_body(SECOND))).cached == 100_000

    live(story, tmp_path, Foundry__Endpoint="", Foundry__Deployment="")


@pytest.mark.parametrize(
    "model, is_on, chosen, sent",
    [
        ("gpt-5.3-codex", True, None, "24h"),
        ("gpt-5.3-codex", True, "in_memory", "in_memory"),
        ("gpt-5.3-codex", False, None, None),
        ("gpt-5.6-sol", True, None, None),
    ],
)
def test_gpt_is_asked_to_keep_its_cache_where_that_is_free(model, is_on, chosen, sent):
    desk = Desk("responses", "delta", Foundry__Model=model, Foundry__KeepCache=str(is_on))
    body = {"messages": [{"role": "user", "content": "Hi."}], "prompt_cache_retention": chosen}
    assert desk.deliver(request("chat", body)).body.get("prompt_cache_retention") == sent


def test_a_deployment_that_refuses_the_retention_still_answers():
    desk = Desk("responses", "delta", Foundry__Model="gpt-5.3-codex", Foundry__KeepCache="true")
    desk.refuse_when(lambda seen: "prompt_cache_retention" in seen.body)
    assert desk.ask("Hi.").status == 200
    assert desk.refusals
