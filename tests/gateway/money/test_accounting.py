"""What is recorded about a request."""

import asyncio
import contextlib
import itertools
import json

import pytest
from desk import DIALECTS, CannedResponse, Desk, messages, request
from foundry import Refusal, Text, Turn, replies
from paused_work import live, turn_body

from afclaude_gateway.money import summaries
from afclaude_gateway.money.pricing import Pricing
from afclaude_gateway.money.usage_log import UsageLog
from afclaude_gateway.sessions import session_files
from afclaude_gateway.sessions.session import Sessions
from afclaude_gateway.system import repository
from afclaude_translation.errors import GatewayError
from afclaude_translation.usage import Usage

TURN = Turn(Text("a pear"), usage=(1000, 600, 70))
CLAUDE_CODE = {"x-claude-code-session-id": "one"}
CODEX = {"session-id": "one"}


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def desk(home):
    return Desk("responses", AFClaude__Home=str(home))


@pytest.fixture
def subfolder(tmp_path):
    """A folder inside the repository `billing`."""
    (tmp_path / "billing" / ".git").mkdir(parents=True)
    return tmp_path / "billing" / "src"


def ask(desk, prompt, headers, **fields):
    desk.exchange(request("messages", messages(prompt, **fields), headers), TURN)


def projects_in(home):
    return [row.project for row in UsageLog(home).read().rows]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("route", DIALECTS)
def test_a_stream_is_counted_on_every_route_and_without_its_content(home, dialect, route):
    body = messages("quince")
    if dialect != "messages":
        body = {"messages": [{"role": "user", "content": "quince"}], "prompt_cache_key": "quince"}
    if dialect == "responses":
        body["input"] = body.pop("messages")
    desk = Desk(route, AFClaude__Home=str(home))
    desk.exchange(request(dialect, {**body, "stream": True}, CLAUDE_CODE), TURN)

    (row,) = UsageLog(home).read().rows
    assert row.usage == Usage(input=1000, cached=600, output=70)
    assert row.session == "one"
    stored = b"".join(path.read_bytes() for path in home.rglob("*.json*"))
    assert b"quince" not in stored
    assert b"pear" not in stored


def test_a_cache_key_is_never_taken_for_a_session(desk, home):
    desk.exchange(request("responses", {"input": "hi", "prompt_cache_key": "quince"}))
    assert UsageLog(home).read().rows[0].session == ""


@pytest.mark.parametrize(
    "wording, headers",
    [
        ("# Environment\nPrimary working directory: {}\nMore.", CLAUDE_CODE),
        ("<environment_context><cwd>{}</cwd>", CODEX),
    ],
    ids=["Claude Code", "Codex"],
)
def test_a_session_belongs_to_the_repository_that_it_began_in(home, subfolder, wording, headers):
    desk = Desk("chat", sessions=lambda: Sessions("launched-here"), AFClaude__Home=str(home))
    ask(desk, "Write a title.", headers)
    ask(desk, wording.format(subfolder), headers)
    ask(desk, wording.format(home), headers)
    assert projects_in(home) == ["launched-here", "billing", "billing"]


def test_a_client_on_another_machine_cannot_ask_about_local_folders(home, subfolder):
    desk = Desk(
        "chat", sessions=lambda: Sessions(may_look_at_folders=False), AFClaude__Home=str(home)
    )
    ask(desk, f"<environment_context><cwd>{subfolder}</cwd>", CODEX)
    assert projects_in(home) == [""]


@pytest.mark.parametrize("folder", ["//localhost/share", r"\\localhost\share", "relative"])
def test_a_network_or_relative_folder_is_never_looked_at(desk, monkeypatch, folder):
    looked_at = []
    monkeypatch.setattr(repository, "name_of", looked_at.append)
    ask(desk, f"<environment_context><cwd>{folder}</cwd>", CODEX)
    assert looked_at == []


def test_the_session_to_resume_is_not_that_of_codexs_title(desk):
    for session, source in (("one", "user"), ("two", "thread_title")):
        metadata = f'{{"thread_source": "{source}"}}'
        ask(desk, "hi", {"session-id": session, "x-codex-turn-metadata": metadata})
    assert desk.dispatcher.accounting.last_session == "one"


def test_a_subagent_adds_to_the_cost_but_not_to_who_answered(home):
    price = '{"Input": 1000, "Cached": 1000, "Output": 0}'
    desk = Desk("chat", AFClaude__Home=str(home), Foundry__Price=price, Foundry__Region="eastus2")
    ask(desk, "hi", CLAUDE_CODE, model="flint")
    ask(desk, "hi", CLAUDE_CODE | {"x-claude-code-agent-id": "helper"}, model="haiku")
    session = session_files.read(home, "one")
    assert (session["usd"], session["input"], session["cached"]) == (2, 2000, 1200)
    assert list(session["answers"]) == ["flint"]
    assert session["answers"]["flint"]["model"].lower() == "mistral-large-3"
    assert session["answers"]["flint"]["place"] == "eastus2"


LONG = "a quince " * 4000


def cut_short(desk, monkeypatch, is_kept):
    """Makes the deployment's streams end before the first event that is not to be kept."""
    build_reply = getattr(replies, desk.seen.route)

    def build_part(*arguments):
        whole, events = build_reply(*arguments)
        return whole, list(itertools.takewhile(is_kept, events))

    monkeypatch.setattr(replies, desk.seen.route, build_part)


@pytest.mark.parametrize("dialect", ["messages", "chat"])
@pytest.mark.parametrize("route", DIALECTS)
def test_an_answer_that_breaks_off_is_billed_as_reported_or_else_by_estimate(
    home, monkeypatch, dialect, route
):
    desk = Desk(route, AFClaude__Home=str(home))
    desk.ask("hi")
    cut_short(desk, monkeypatch, lambda event: "END" not in json.dumps(event))
    turn = Turn(Text("a" * 20 + "END"), usage=(7777, 0, 70))
    with contextlib.suppress(GatewayError):
        desk.exchange(request(dialect, messages(LONG, stream=True)), turn)
    row = max(UsageLog(home).read().rows, key=lambda row: row.input)
    assert row.estimated == 1
    assert row.input == (7777 if route == "messages" else pytest.approx(len(LONG) / 4, rel=0.25))


@pytest.mark.parametrize("route", DIALECTS)
def test_the_output_before_a_break_is_estimated(home, monkeypatch, route):
    desk = Desk(route, AFClaude__Home=str(home))
    desk.ask("hi")
    cut_short(desk, monkeypatch, lambda event: "END" not in json.dumps(event))
    turn = Turn(Text("pear" * 200 + "END"), usage=(7777, 0, 201), piece=4)
    with contextlib.suppress(GatewayError):
        desk.exchange(request("messages", messages(LONG, stream=True)), turn)
    assert last_row(home).output == pytest.approx(200, rel=0.25)


@pytest.mark.parametrize("reported, tokens", [({"prompt_tokens": 777}, 777), (None, len(LONG) / 4)])
def test_an_embedding_is_recorded_as_reported_or_else_by_estimate(home, reported, tokens):
    desk = Desk("embeddings", "grove", AFClaude__Home=str(home))
    whole = {"data": [{"embedding": [0.5] * 500}], "usage": reported}
    desk._check = lambda seen: None
    desk._accept = lambda seen: CannedResponse(200, [json.dumps(whole).encode()], {})
    desk.exchange(request("embeddings", {"input": LONG}))
    row = last_row(home)
    assert (row.input, row.output) == (pytest.approx(tokens, rel=0.01), 0)
    assert row.estimated == (reported is None)


def test_a_refused_request_costs_nothing(desk, home):
    desk.refuse_when(lambda seen: True, Refusal(500, b"Down"))
    with pytest.raises(GatewayError):
        desk.ask(LONG, stream=True)
    assert {(row.input, row.estimated) for row in UsageLog(home).read().rows} == {(0, 0)}


def stamp(monkeypatch, route, **fields):
    """Sets fields in the deployment's whole replies."""
    build_reply = getattr(replies, route)

    def build_stamped(*arguments):
        whole, events = build_reply(*arguments)
        return whole | fields, events

    monkeypatch.setattr(replies, route, build_stamped)


def test_cache_writes_for_an_hour_reach_the_record(home, monkeypatch):
    written = {
        "cache_creation_input_tokens": 90,
        "cache_creation": {"ephemeral_1h_input_tokens": 60},
    }
    stamp(monkeypatch, "messages", usage={"input_tokens": 10, "output_tokens": 1, **written})
    Desk("messages", AFClaude__Home=str(home)).ask("hi")
    (row,) = UsageLog(home).read().rows
    assert (row.written, row.written_for_an_hour) == (90, 60)


def test_the_record_has_the_model_that_a_router_chose_with_the_tier_and_the_zone(home, monkeypatch):
    stamp(monkeypatch, "chat", model="gpt-5.6-sol", service_tier="priority")
    place = {"Foundry__Sku": "DataZoneStandard", "Foundry__Region": "swedencentral"}
    Desk("chat", AFClaude__Home=str(home), Foundry__Model="model-router", **place).ask("hi")
    (row,) = UsageLog(home).read().rows
    assert (row.model, row.is_routed, row.tier, row.zone) == ("gpt-5.6-sol", True, "priority", "EU")


def last_row(home):
    return max(UsageLog(home).read().rows, key=lambda row: row.input)


def test_an_abandoned_stream_is_recorded_with_what_was_reported(home, monkeypatch):
    async def leave(response, take):
        take(response.pieces[0].partition(b"\n\n")[0] + b"\n\n")
        raise asyncio.CancelledError

    monkeypatch.setattr(CannedResponse, "read_pieces", leave)
    with pytest.raises(asyncio.CancelledError):
        ask(Desk("messages", AFClaude__Home=str(home)), "hi", {}, stream=True)
    assert (last_row(home).input, last_row(home).cached) == (1000, 600)


def test_a_whole_answer_that_the_client_does_not_wait_for_is_estimated(desk, home):
    async def leave(*_, on_sent, **options):
        on_sent()
        raise asyncio.CancelledError

    desk.send = leave
    with pytest.raises(asyncio.CancelledError):
        desk.exchange(request("responses", {"input": LONG}))
    assert last_row(home).input == pytest.approx(len(LONG) / 4, rel=0.25)


@pytest.mark.parametrize("kind, is_billed", [("application/json", True), ("text/html", False)])
def test_a_whole_answer_that_breaks_off_is_estimated(desk, home, kind, is_billed):
    class Broken(CannedResponse):
        async def read(self):
            raise GatewayError("The connection was closed.", status=502)

    desk._accept = lambda seen: Broken(200, [], {"content-type": kind})
    with pytest.raises(GatewayError):
        desk.exchange(request("responses", {"input": LONG}))
    assert last_row(home).input == pytest.approx(is_billed * len(LONG) / 4, rel=0.25)


def test_a_whole_answer_to_a_request_for_a_stream_is_billed(desk, home):
    whole = {"output": [], "usage": {"input_tokens": 777, "output_tokens": 5}}
    desk._accept = lambda seen: CannedResponse(200, [json.dumps(whole).encode()], {})
    with pytest.raises(GatewayError, match="stream was asked for"):
        desk.exchange(request("responses", {"input": "hi", "stream": True}))
    assert last_row(home).usage == Usage(input=777, output=5)


def test_a_refusal_with_usage_is_added_to_the_answer_that_follows(home):
    desk = Desk("chat", AFClaude__Home=str(home))
    body = {"error": {"message": "No."}, "usage": {"prompt_tokens": 500, "completion_tokens": 5}}
    desk.refuse_when(lambda seen: len(desk.history) == 1, Refusal(400, body))
    ask(desk, "hi", {})
    assert last_row(home).input == 1500


def test_a_probe_is_recorded(home):
    desk = Desk("chat", AFClaude__Home=str(home), Foundry__Api="auto")
    desk.ask("hi")
    assert sum(row.input for row in UsageLog(home).read().rows) == 2 * 100


def test_searches_are_recorded_and_have_a_fee(home, monkeypatch):
    searched = {"server_tool_use": {"web_search_requests": 3}}
    stamp(monkeypatch, "messages", usage={"input_tokens": 1, "output_tokens": 1, **searched})
    desk = Desk("messages", AFClaude__Home=str(home))
    desk.ask("hi")
    estimate = Pricing(desk.dispatcher.deployments).estimate(last_row(home))
    assert estimate == pytest.approx(0.03, abs=0.001)


def test_a_deployments_name_in_another_case_is_not_taken_for_a_model(home, monkeypatch):
    stamp(monkeypatch, "responses", model="cedar")
    desk = Desk("responses", AFClaude__Home=str(home), Foundry__Deployment="Cedar")
    desk.known.note_model("gpt-5.6-sol", "Cedar")
    desk.ask("hi")
    assert last_row(home).model == "gpt-5.6-sol"


@pytest.mark.parametrize(
    "model, marks", [("claude-sonnet-9", (True, False)), ("house-model", (False, True))]
)
def test_the_status_line_marks_a_guess_and_what_the_budget_cannot_count(home, model, marks):
    desk = Desk("messages", AFClaude__Home=str(home), AFClaude__Budget__DailyUsd="5")
    desk.deployment.model = model
    ask(desk, "hi", CLAUDE_CODE)
    session = session_files.read(home, "one")
    assert (session["is_guess"], session["escapes_budget"]) == marks


def test_a_projects_price_does_not_reach_the_books(home, tmp_path, monkeypatch):
    (tmp_path / "afclaude.config.json").write_text('{"Price": {"Input": 1e6}}')
    monkeypatch.chdir(tmp_path)
    desk = Desk("messages", AFClaude__Home=str(home))
    ask(desk, "hi", {})
    assert desk.dispatcher.settings.targets[0].price
    assert 0 < desk.dispatcher.accounting.cost.usd < 0.01


@pytest.mark.parametrize(
    "first, second, failed",
    [(429, 200, 0), (401, 200, 0), (503, 200, 1), (401, 401, 2)],
)
def test_a_refusal_has_not_failed_if_its_request_is_answered(tmp_path, first, second, failed):
    chain = [{"Endpoint": f"https://{name}.test", "Deployment": "main"} for name in ("a", "b")]
    (tmp_path / "config.json").write_text(json.dumps({"Models": {"main": chain}}))

    async def story(work):
        work.claude.status_for = lambda body, host: first if host == "a.test" else second
        with contextlib.suppress(GatewayError):
            await work.send(turn_body(["task:100"]))
        work.claude.status_for = lambda body, host: 200
        await work.send(turn_body(["another:100"]))

    work = live(story, tmp_path, Foundry__Endpoint="", Foundry__Deployment="")
    rows = summaries.price(UsageLog(tmp_path).read().rows, Pricing(work.dispatcher.deployments))
    total = summaries.summarize("", rows)
    assert (total.failed, total.totals.throttled) == (failed, int(first == 429))
