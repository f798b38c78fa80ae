"""KeepCache: what is refreshed, for how long, and all the reasons to send nothing."""

import argparse
import asyncio
import gc
import json
import os
import random
import re
import subprocess
import sys
import time
from asyncio import sleep
from unittest import mock

import pytest
from desk import Desk, messages, request
from foundry import Text, Turn
from paused_work import OPUS, claude_code_headers, live, loop_bill, turn_body
from wire import tool

from afclaude_gateway.azure import tokens
from afclaude_gateway.cache import cache_keeper
from afclaude_gateway.cache.refresh import Refresh
from afclaude_gateway.commands import status_line, usage
from afclaude_gateway.config import loader
from afclaude_gateway.money import page, summaries
from afclaude_gateway.money.pricing import Pricing
from afclaude_gateway.money.usage_log import UsageLog
from afclaude_gateway.recovery.capabilities import CapabilityCache
from afclaude_gateway.scheduling.scheduler import Action, Decision
from afclaude_gateway.scheduling.targets import Place
from afclaude_gateway.sessions import session_files
from afclaude_gateway.state.deployments import Deployments
from afclaude_gateway.system import files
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
    "model, count", [("claude-sonnet-4-6", 3), (OPUS, 6), ("claude-fable-5-1", 12)]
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
        assert "cost $0.48" in text and "afclaude config set KeepCache claude" in text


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
        (CODEX | {"x-openai-subagent": "review"}, False),
        (CODEX | {"originator": "a-framework"}, False),
        ({"session-id": "one"}, False),
    ],
)
def test_codex_is_kept_where_a_person_sits_at_it(tmp_path, headers, is_kept):
    async def story(work):
        body = {"model": "main", "instructions": "system:5000", "input": "task:95000"}
        await work.send(body | {"stream": True}, headers, dialect="responses")
        await sleep(400)

    assert bool(live(story, tmp_path).refreshes) == is_kept


def side_question(history=FIRST, question="by the way:50"):
    body = turn_body([*history, question])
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


@pytest.mark.parametrize(
    "history, system, kept",
    [
        (["check:3000"], "rules:2000", 100_000),
        ([*SECOND, "and on:500"], "changed:5000", 101_000),
    ],
)
def test_without_tools_only_a_shorter_request_with_other_instructions_is_a_side_call(
    pause, history, system, kept
):
    fields = {"tools": [], "thinking": {"type": "adaptive"}}
    later = turn_body(history, system=[{"type": "text", "text": system}], **fields)
    work = pause(400, lambda work: work.send(later), fields=fields)
    assert [charge.usage.input for charge in work.refreshes] == [kept]


def test_a_turn_that_was_not_cached_is_not_refreshed(tmp_path):
    async def story(work):
        await work.send(json.loads(json.dumps(turn_body(FIRST)).replace("cache_control", "note")))
        await sleep(HOUR)

    assert not live(story, tmp_path).refreshes


def test_a_model_that_is_not_claude_is_not_refreshed(monkeypatch):
    desk = Desk("responses", Foundry__KeepCache="true")
    monkeypatch.setattr(cache_keeper, "Refresh", mock.Mock(side_effect=AssertionError))
    body = messages("Go.", tools=[tool("Read")])
    turn = Turn(Text("OK"), usage=(100_000, 90_000, 10))
    assert b"OK" in desk.exchange(request("messages", body, claude_code_headers()), turn)


def test_a_conversation_that_a_summary_has_replaced_is_not_kept(pause):
    summary = side_question(question="CRITICAL: Respond with TEXT ONLY. Sum it up:50")
    assert not pause(meanwhile=lambda work: work.send(summary)).refreshes


@pytest.mark.parametrize("kind, kept", [("compaction", set()), ("another", {100_000})])
def test_codex_says_which_of_its_requests_are_not_turns(tmp_path, kind, kept):
    async def story(work):
        body = {"model": "main", "instructions": "system:5000", "stream": True}
        await work.send(body | {"input": "task:95000"}, CODEX, dialect="responses")
        headers = CODEX | {"x-codex-turn-metadata": json.dumps({"request_kind": kind})}
        await work.send(body | {"input": "other:50000"}, headers, dialect="responses")
        await sleep(400)

    assert {each.usage.input for each in live(story, tmp_path).refreshes} == kept


@pytest.mark.parametrize("seed", range(4))
def test_the_figures_are_the_differences_between_the_deployments_bills(tmp_path, seed):
    def run(name, pauses, **variables):
        async def story(work):
            chance = random.Random(seed)
            history = list(FIRST)
            for number in range(25):
                history.append(f"{number}:500")
                await work.send(turn_body(history))
                await sleep(pauses * chance.choice([20, 200, 400, 900, 3000]))
                if chance.random() < 0.4:
                    await work.send(side_question(history))
                    await sleep(pauses * chance.choice([20, 200, 400]))

        (tmp_path / name).mkdir()
        work = live(story, tmp_path / name, **variables)
        figures = re.findall(r"(\w+) \$([\d.]+\d)", report_of(work)[0])
        bill = sum(charge.usd for charge in work.claude.charges)
        return bill, {word: float(usd) for word, usd in figures}, work

    unbroken, _, _ = run("unbroken", pauses=False)
    plain, said, _ = run("plain", pauses=True, Foundry__KeepCache="")
    assert said["cost"] == pytest.approx(plain - unbroken, abs=0.02)
    kept, said, work = run("kept", pauses=True)
    assert said["spent"] == pytest.approx(sum(each.usd for each in work.refreshes), abs=0.01)
    assert said["saved"] - said["spent"] == pytest.approx(plain - kept, abs=0.02)
    assert said["cost"] == pytest.approx(kept - said["spent"] - unbroken, abs=0.02)


def test_a_side_call_that_writes_the_history_again_ends_the_pause(tmp_path):
    async def story(work):
        await work.send(turn_body(FIRST))
        await sleep(600)
        await work.send(side_question())
        await work.send(turn_body(SECOND, output_config={"effort": "low"}))

    assert "cost $0.48" in report_of(live(story, tmp_path, Foundry__KeepCache=""))[0]


def test_a_turn_that_breaks_off_does_not_count_its_pause_twice(tmp_path):
    async def story(work):
        await work.send(turn_body(FIRST))
        await sleep(600)
        whole = work.claude._response

        def broken(*arguments):
            response = whole(*arguments)
            response.pieces[1:] = [b'event: error\ndata: {"type": "error", "error": {}}\n\n']
            return response

        with mock.patch.object(work.claude, "_response", broken), pytest.raises(GatewayError):
            await work.send(turn_body(SECOND))
        await work.send(turn_body(SECOND))

    assert "saved $0.48" in report_of(live(story, tmp_path))[0]


@pytest.mark.parametrize(
    "is_on, turn, headers",
    [
        ("true", turn_body(SECOND, output_config={"effort": "low"}), None),
        ("", turn_body(["another:95000"]), None),
        ("", turn_body(SECOND), claude_code_headers() | {"x-claude-code-agent-id": "a"}),
    ],
)
def test_a_write_with_another_cause_is_not_blamed_on_the_pause(tmp_path, is_on, turn, headers):
    async def story(work):
        await work.send(turn_body(FIRST))
        await sleep(600)
        await work.send(turn, headers)

    assert "expired" not in report_of(live(story, tmp_path, Foundry__KeepCache=is_on))[0]


def test_a_refresh_that_reads_only_the_system_prompt_has_missed(tmp_path):
    async def story(work):
        for name in "ab":
            await work.send(turn_body([f"{name}:3000"]), claude_code_headers(name))
        system, *_ = work.claude.entries.items()
        work.claude.entries = dict([system])
        await sleep(HOUR)

    assert "KeepCache has stopped" in live(story, tmp_path).dispatcher.notices.warnings[0]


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


def test_slow_refreshes_that_miss_are_paid_for_twice_at_most(tmp_path):
    async def story(work):
        for name in "abcde":
            await work.send(turn_body([f"{name}:95000"]), claude_code_headers(name))
        work.claude.entries.clear()
        work.claude.seconds = 2
        await sleep(HOUR)

    assert len(live(story, tmp_path).refreshes) == 2
    assert "KeepCache has stopped" in session_files.read(tmp_path, "b")["warning"]


@pytest.mark.parametrize("pauses_between, has_stopped", [(1, True), (5, False)])
def test_a_rare_miss_is_forgiven(tmp_path, pauses_between, has_stopped):
    async def story(work):
        for is_evicted in [True, *[False] * pauses_between, True]:
            await work.send(turn_body(FIRST))
            if is_evicted:
                work.claude.entries.clear()
            await sleep(1800)

    assert bool(live(story, tmp_path).dispatcher.notices.warnings) == has_stopped


async def miss(work, session="one"):
    await work.send(turn_body([f"{session}:95000"]), claude_code_headers(session))
    work.claude.entries.clear()
    await sleep(600)


def test_later_gateways_pay_for_no_more_misses_until_the_lesson_expires(tmp_path):
    def start_after(seconds):
        async def story(work):
            await sleep(seconds)
            await miss(work)

        return live(story, tmp_path)

    works = [start_after(hours * HOUR) for hours in (0, 1, 2, 6 * 24, 8 * 24)]
    assert [len(work.refreshes) for work in works] == [1, 1, 0, 0, 1]
    assert "instead of reading it" in works[2].dispatcher.notices.warnings[0]


def test_misses_count_while_they_cannot_be_stored(tmp_path):
    async def story(work):
        await work.send(turn_body(FIRST))
        await sleep(1)
        with mock.patch.object(files, "replace", side_effect=OSError):
            for session in "abcd":
                await miss(work, session)

    assert len(live(story, tmp_path).refreshes) == 2


@pytest.mark.parametrize("fault, words", [("writes", "write the"), ("refused", "are refused")])
def test_a_running_gateway_follows_what_another_process_finds_out(tmp_path, fault, words):
    async def story(work):
        (target,) = work.dispatcher.settings.targets
        for found, count in [(fault, 0), ("", 1)]:
            await work.send(turn_body(FIRST))
            await sleep(1)
            other = CapabilityCache(tmp_path)
            other.get(target.key).note_refreshes(found)
            other.save(target.key)
            await sleep(400)
            assert len(work.refreshes) == count

    assert words in live(story, tmp_path).dispatcher.notices.warnings[0]


@pytest.mark.parametrize(
    "pauses, refreshed",
    [
        ("LLLLLL", "+++---"),
        ("LsLsLsLsL", "+-+-+----"),  # the turns of one wake say nothing about its pauses
        ("LLMLLMLL", "++++++++"),
        ("LLLLMMML", "+++--+++"),
        ("LLLMLLLMLMML", "+++-+++---++"),
        ("LLLMMLLLMM", "+++-++++-+"),
        ("EEEEMM", "+++--+"),
    ],
)
def test_refreshes_stop_where_they_save_nothing_and_begin_again(tmp_path, pauses, refreshed):
    """A pause is short, on the Edge of the cache's life, Medium, or too Long to bridge."""
    seconds = {"s": 20, "E": 290, "M": 900, "L": 2100}
    seen = []

    async def story(work):
        for pause in pauses:
            await work.send(turn_body(FIRST))
            count = len(work.refreshes)
            await sleep(seconds[pause])
            seen.append("+" if len(work.refreshes) > count else "-")

    live(story, tmp_path)
    assert "".join(seen) == refreshed


def test_refreshes_stop_where_each_turn_writes_all_the_same(tmp_path):
    async def story(work):
        for number in range(6):
            await work.send(turn_body(FIRST, thinking={"type": str(number)}))
            await sleep(400)

    assert len(live(story, tmp_path).refreshes) < 6


def test_one_sessions_loop_does_not_stop_anothers_refreshes(tmp_path):
    async def story(work):
        for _ in range(4):
            await work.send(turn_body(FIRST))
            await sleep(2100)
        await work.send(turn_body(["other:50000"]), claude_code_headers("two"))
        await sleep(400)

    assert live(story, tmp_path).refreshes[-1].usage.input == 55_000


@pytest.mark.parametrize("minutes, most", [(10, 0.25), (30, 0.4), (60, 1.07), (180, 1.07)])
def test_an_unattended_loop_costs_little_more_and_often_far_less(tmp_path, minutes, most):
    usual = loop_bill(tmp_path, minutes, Foundry__KeepCache="false")
    assert loop_bill(tmp_path, minutes) <= most * usual


def test_a_refresh_on_its_way_is_recorded_when_the_next_turn_comes(tmp_path):
    async def story(work):
        await work.send(turn_body(FIRST))
        work.claude.seconds = 4
        await sleep(286)
        work.claude.seconds = 0.001
        await work.send(turn_body(SECOND))
        await sleep(10)

    work = live(story, tmp_path)
    assert "on 1 refresh" in report_of(work)[0]
    billed = sum(charge.usd for charge in work.claude.charges)
    assert session_files.read(tmp_path, "one")["usd"] == pytest.approx(billed)


def test_a_clock_that_is_set_back_does_not_make_a_refresh_late(tmp_path):
    async def story(work):
        await work.send(turn_body(FIRST))
        with mock.patch.object(time, "time", lambda real=time.time: real() - 1000):
            await sleep(290)

    assert len(live(story, tmp_path).refreshes) == 1


def test_a_short_sleep_does_not_make_a_refresh_late(tmp_path):
    async def story(work):
        await work.send(turn_body(FIRST))
        await sleep(10)
        with mock.patch.object(time, "time", lambda awake=time.time: awake() + 100):
            await sleep(190)

    assert [each.usage.cached for each in live(story, tmp_path).refreshes] == [100_000]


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


def test_refreshes_count_against_the_budget_and_end_with_it(pause, caplog):
    assert len(pause(AFClaude__Budget__DailyUsd="0.53").refreshes) == 2
    assert "was not kept" in caplog.text


def test_turning_it_off_ends_the_refreshes_with_no_request_in_between(pause):
    async def turn_off(work):
        await sleep(400)
        work.edited = work.settings(Foundry__KeepCache="false")

    work = pause(meanwhile=turn_off)
    assert len(work.refreshes) == 1
    assert work.dispatcher.accounting.totals.requests == 2  # nor was another begun


def test_a_turn_that_began_before_it_was_turned_off_is_not_kept(tmp_path):
    async def story(work):
        work.claude.seconds = 10
        turn = asyncio.create_task(work.send(turn_body(FIRST)))
        await sleep(5)
        work.dispatcher.replace_settings(work.settings(Foundry__KeepCache="false"))
        await turn
        await sleep(HOUR)

    assert not live(story, tmp_path).refreshes


def test_a_gateway_that_has_ended_sends_nothing(pause):
    assert not pause(meanwhile=lambda work: work.dispatcher.__exit__()).refreshes


def test_a_refresh_yields_while_the_target_throttles_real_requests(pause):
    async def throttle(work):
        await sleep(280)
        work.claude.status_for = lambda body, host: 429 if body["max_tokens"] > 1 else 200
        with pytest.raises(GatewayError):
            await work.send(turn_body(["other:100"]), {})

    assert not pause(meanwhile=throttle).refreshes


@pytest.mark.parametrize("trouble", ["throttled_until", "failing_until", "queue"])
@pytest.mark.parametrize("until, count", [(290, 1), (600, 0)])
def test_a_refresh_waits_for_real_requests_as_long_as_the_cache_lasts(pause, trouble, until, count):
    async def begin_trouble(work):
        now = time.monotonic()
        (candidate,) = work.dispatcher.deployments.candidates_for(work.dispatcher.settings.targets)
        state = work.dispatcher.scheduler.state_of(candidate, now)
        if trouble == "queue":
            state.queue["real"] = Place(0, 100, held_until=now + until)
        else:
            setattr(state, trouble, now + until)
        await sleep(289)
        assert not work.refreshes

    assert len(pause(100, begin_trouble).refreshes) == count


def test_a_refresh_does_not_wait_for_quota_or_keep_a_place(pause):
    def hold_back(work):
        scheduler = work.dispatcher.scheduler
        scheduler.decide = lambda ticket, now: Decision(Action.WAIT)
        scheduler.close = mock.Mock(wraps=scheduler.close)

    work = pause(meanwhile=hold_back)
    assert not work.refreshes
    assert work.dispatcher.scheduler.close.call_count == 1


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
    session_files.note_process(tmp_path, "one", process)
    if ending == "clear":
        session_files.note_process(tmp_path, "next", process)
    assert len(pause().refreshes) == count


def test_the_status_line_tells_which_process_has_a_session(tmp_path, monkeypatch):
    monkeypatch.setenv("AFClaude__Home", str(tmp_path))
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "one")
    monkeypatch.setenv("CLAUDE_PID", "123")
    monkeypatch.setattr(sys, "stdin", None)
    status_line.print_line()
    assert session_files.process_of(tmp_path, "one") == 123


def test_the_usage_command_says_what_refreshes_cost(pause, capsys):
    work = pause()
    options = argparse.Namespace(by="deployment", html=None, json=False, csv=False)
    options.since = options.until = options.config = None
    with mock.patch.object(loader, "load", return_value=work.dispatcher.settings):
        asyncio.run(usage.run(options))
    assert "KeepCache spent $0.12" in capsys.readouterr().out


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


def test_a_failover_is_not_blamed_on_the_pause(tmp_path):
    chain = [{"Endpoint": f"https://{name}.test", "Deployment": "main"} for name in ("a", "b")]
    (tmp_path / "config.json").write_text(json.dumps({"Models": {"main": chain}}))

    async def story(work):
        await work.send(turn_body(FIRST))
        await sleep(2 * HOUR)
        work.claude.status_for = lambda body, host: 503 if host == "a.test" else 200
        await work.send(turn_body(SECOND))

    work = live(story, tmp_path, Foundry__Endpoint="", Foundry__Deployment="")
    assert "expired" not in report_of(work)[0]


@pytest.mark.parametrize(
    "model, setting, chosen, sent",
    [
        ("gpt-5.3-codex", True, None, "24h"),
        ("gpt-5.3-codex", True, "in_memory", "in_memory"),
        ("gpt-5.3-codex", False, None, None),
        ("gpt-5.3-codex", "Claude", None, None),
        ("gpt-5.6-sol", True, None, None),
    ],
)
def test_gpt_is_asked_to_keep_its_cache_where_that_is_free(model, setting, chosen, sent):
    desk = Desk("responses", "delta", Foundry__Model=model, Foundry__KeepCache=str(setting))
    body = {"messages": [{"role": "user", "content": "Hi."}], "prompt_cache_retention": chosen}
    assert desk.deliver(request("chat", body)).body.get("prompt_cache_retention") == sent


def test_a_deployment_that_refuses_the_retention_still_answers():
    desk = Desk("responses", "delta", Foundry__Model="gpt-5.3-codex", Foundry__KeepCache="true")
    desk.refuse_when(lambda seen: "prompt_cache_retention" in seen.body)
    assert desk.ask("Hi.").status == 200
    assert desk.refusals
