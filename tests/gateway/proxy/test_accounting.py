"""What is recorded about a request."""

import pytest
from desk import DIALECTS, Desk, messages, request
from foundry import Text, Turn

from afclaude_gateway.proxy import projects
from afclaude_gateway.storage import sessions
from afclaude_gateway.storage.usage_log import UsageLog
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
