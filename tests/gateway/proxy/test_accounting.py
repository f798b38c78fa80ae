"""What is recorded about a request."""

import contextlib
import itertools
import json

import pytest
from desk import DIALECTS, Desk, messages, request
from foundry import Refusal, Text, Turn, replies

from afclaude_gateway.proxy import projects
from afclaude_gateway.storage import sessions
from afclaude_gateway.storage.usage_log import UsageLog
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
    [("Primary working directory: {}\nMore.", CLAUDE_CODE), ("<cwd>{}</cwd>", CODEX)],
    ids=["Claude Code", "Codex"],
)
def test_a_session_belongs_to_the_repository_that_it_began_in(home, subfolder, wording, headers):
    desk = Desk("chat", projects=projects.ProjectFinder("launched-here"), AFClaude__Home=str(home))
    ask(desk, "Write a title.", headers)
    ask(desk, wording.format(subfolder), headers)
    ask(desk, wording.format(home), headers)
    assert projects_in(home) == ["launched-here", "billing", "billing"]


def test_a_client_on_another_machine_cannot_ask_about_local_folders(home, subfolder):
    remote = projects.ProjectFinder(may_look_at_folders=False)
    desk = Desk("chat", projects=remote, AFClaude__Home=str(home))
    ask(desk, f"<cwd>{subfolder}</cwd>", CODEX)
    assert projects_in(home) == [""]


@pytest.mark.parametrize("folder", ["//localhost/share", r"\\localhost\share", "relative"])
def test_a_network_or_relative_folder_is_never_looked_at(desk, monkeypatch, folder):
    looked_at = []
    monkeypatch.setattr(projects.repository, "name_of", looked_at.append)
    ask(desk, f"<cwd>{folder}</cwd>", CODEX)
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
    session = sessions.read(home, "one")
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
