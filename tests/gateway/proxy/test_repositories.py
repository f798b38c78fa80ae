"""A connected client in a repository that has a settings file of its own."""

import asyncio
import json
from unittest.mock import AsyncMock
from xml.sax.saxutils import escape

import pytest
from desk import messages, request

from afclaude_gateway.azure import endpoint
from afclaude_gateway.azure.discovery import Deployment, Discovery, Resource, Subscription
from afclaude_gateway.config import loader
from afclaude_gateway.proxy.repositories import Repositories
from afclaude_gateway.sessions import client_folders
from afclaude_gateway.sessions.session import Sessions
from afclaude_translation.errors import GatewayError

USUAL = "usual.services.ai.azure.com"
LISTED = "listed.services.ai.azure.com"
CLAUDE_CODE = {"user-agent": "claude-cli/2.1.358", "x-claude-code-session-id": "one"}


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setenv("AFClaude__Home", str(tmp_path))
    monkeypatch.setattr(Discovery, "find_resources", AsyncMock(return_value=[]))
    models = {"main": {"Endpoint": USUAL}, "other": {"Endpoint": LISTED, "Tenant": "theirs"}}
    (tmp_path / "config.json").write_text(json.dumps({"Models": models}))
    return loader.load(None, folders=[])


@pytest.fixture
def repository(tmp_path):
    """A function that writes a repository's file for a host, and returns a folder below it."""

    def write(host="", **settings):
        root = tmp_path / "O'Brien's\N{IDEOGRAPHIC SPACE}R&D"
        (root / ".git").mkdir(parents=True)
        if host:
            settings |= {"Endpoint": host, "Deployment": "d"}
        (root / "afclaude.config.json").write_text(json.dumps(settings))
        return root / "src"

    return write


def in_folder(folder, client="claude"):
    if client == "codex":
        escaped = escape(str(folder), {"'": "&apos;"})
        text = f"<environment_context><cwd>{escaped}</cwd></environment_context>"
        return request("responses", {"input": [{"role": "user", "content": text}]})
    return request("messages", messages("hi", system=f"Working directory: {folder}"), CLAUDE_CODE)


def target_for(asked, own, sessions=None, repositories=None):
    async def find():
        session, _ = (sessions or Sessions()).read(asked)
        settings = await (repositories or Repositories(True)).settings_for(asked, session, own)
        return settings.models[settings.stand_in_for("main") or "main"][0]

    return asyncio.run(find())


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_the_file_is_followed_to_a_resource_that_the_user_lists_too(own, repository, client):
    target = target_for(in_folder(repository(LISTED), client), own)
    assert (target.key, target.sign_in.tenant) == (f"{LISTED} d", "theirs")


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_work_for_any_other_resource_stops(own, repository, client):
    folder = repository("unknown.services.ai.azure.com")
    with pytest.raises(GatewayError, match=r"afclaude\.config\.json sends your work to unknown"):
        target_for(in_folder(folder, client), own)


def test_a_file_that_names_the_users_own_resource_changes_nothing(own, repository):
    assert target_for(in_folder(repository(USUAL)), own) == own.models["main"][0]


def test_a_side_call_follows_its_session_and_a_script_does_not(own, repository):
    sessions = Sessions()
    target_for(in_folder(repository(LISTED)), own, sessions)
    side_call = request("messages", messages("a title"), CLAUDE_CODE)
    assert target_for(side_call, own, sessions).endpoint.identity == LISTED
    script = request("messages", messages("hi"))
    assert target_for(script, own, sessions).endpoint.identity == USUAL


def test_a_folder_that_a_file_or_a_user_mentions_does_not_count(own, repository):
    asked = request("messages", messages(f"Working directory: {repository(LISTED)}"))
    assert target_for(asked, own).endpoint.identity == USUAL


def test_a_narrower_deployment_on_the_users_own_resource_is_followed(own, repository, tmp_path):
    narrow = {"Sku": "DataZoneStandard", "Region": "swedencentral"}
    models = {"main": {"Sku": "GlobalStandard"}, "d": narrow}
    (tmp_path / "config.json").write_text(json.dumps({"Endpoint": USUAL, "Models": models}))
    target = target_for(in_folder(repository(USUAL)), loader.load(None, folders=[]))
    assert (target.deployment, str(target.boundary)) == ("d", "EU data zone")


def test_a_model_that_runs_outside_azure_does_not_do_for_a_file_that_chooses_a_zone(
    own, repository, tmp_path
):
    narrow = {"Sku": "DataZoneStandard", "Region": "swedencentral"}
    at_anthropic = narrow | {"Model": "claude-opus-4-5", "ModelVersion": "1"}
    models = {"main": at_anthropic, "d": narrow}
    (tmp_path / "config.json").write_text(json.dumps({"Endpoint": USUAL, "Models": models}))
    target = target_for(in_folder(repository(USUAL)), loader.load(None, folders=[]))
    assert target.deployment == "d"


def test_the_default_stays_in_the_files_place_though_its_name_is_listed_too(own, repository):
    eu = {"Endpoint": LISTED, "Sku": "DataZoneStandard", "Region": "swedencentral"}
    small = {"Endpoint": USUAL, "Deployment": "main", "Sku": "GlobalStandard"}
    folder = repository(Models={"team": eu, "small": small})
    assert target_for(in_folder(folder), own).key == f"{LISTED} team"


def test_a_resource_that_azure_lists_is_followed_and_that_is_remembered(own, repository):
    host = "team.services.ai.azure.com"
    subscription = Subscription("s", "Team", "the-tenant", "me", "", True)
    deployment = Deployment("d", "OpenAI", "gpt-5", 0, "DataZoneStandard")
    listed = Resource(
        "id", "team", "swedencentral", subscription, endpoint.parse(host), [deployment]
    )
    Discovery.find_resources.return_value = [listed]
    asked = in_folder(repository(host, Sku="GlobalStandard", Tenant="another"))
    for _ in range(2):
        target = target_for(asked, own)
        assert (str(target.boundary), target.sign_in.tenant) == ("EU data zone", "the-tenant")
    assert Discovery.find_resources.await_count == 1


@pytest.mark.parametrize("kind", ["submodule", "worktree inside", "worktree elsewhere", "bare"])
def test_the_file_holds_wherever_the_repositorys_work_is_done(own, repository, tmp_path, kind):
    root = repository(LISTED).parent
    folder = tmp_path / "tree" if kind == "worktree elsewhere" else root / "below"
    folder.mkdir()
    gitdir = root / ".git" / ("modules" if kind == "submodule" else "worktrees") / "below"
    (folder / ".git").write_text(f"gitdir: {gitdir}\n")
    asked = in_folder(folder)
    if kind == "bare":
        asked = request("messages", messages("hi", system=f"CWD: {folder}"), CLAUDE_CODE)
    assert target_for(asked, own).endpoint.identity == LISTED


def test_a_folder_that_cannot_be_looked_at_stops_work_that_it_might_place(own):
    with pytest.raises(GatewayError, match="cannot see whether"):
        target_for(in_folder("//server/share/project"), own)


def test_a_request_without_a_folder_follows_that_of_the_token_command(own, repository, monkeypatch):
    monkeypatch.chdir(repository(LISTED).parent)
    client_folders.note_current()
    for agent, host in [("cli", LISTED), ("claude-desktop", USUAL)]:
        headers = {"user-agent": f"claude-cli/2.1.358 (external, {agent})"}
        assert (
            target_for(request("messages", messages("hi"), headers), own).endpoint.identity == host
        )


def test_a_title_is_not_placed_by_a_folder_that_may_be_anothers(own, repository, monkeypatch):
    monkeypatch.chdir(repository(LISTED).parent)
    client_folders.note_current()
    headers = {"user-agent": "claude-cli/2.1.358 (external, cli)"}
    with pytest.raises(GatewayError, match="title was not sent"):
        target_for(request("messages", messages("<session>hi</session>"), headers), own)


def test_a_title_before_its_turn_stops_if_no_folder_could_be_noted(own, tmp_path):
    title = request("messages", messages("<session>hi</session>"), CLAUDE_CODE)
    assert target_for(title, own).endpoint.identity == USUAL  # with one place
    models = {
        "main": {"Endpoint": USUAL, "Tenant": "ours"},
        "other": {"Endpoint": LISTED, "Tenant": "theirs"},
    }
    (tmp_path / "config.json").write_text(json.dumps({"Models": models}))
    with pytest.raises(GatewayError, match="title was not sent"):
        target_for(title, loader.load(None, folders=[]))


def test_a_title_before_its_turn_stops_if_the_user_may_be_on_a_model_that_is_left_out(
    tmp_path, own
):
    models = {"main": {"Sku": "DataZoneStandard", "Region": "swedencentral"}, "other": {}}
    settings = {"Endpoint": USUAL, "Models": models, "Boundary": "eu"}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    title = request("messages", messages("<session>hi</session>"), CLAUDE_CODE)
    with pytest.raises(GatewayError, match="title was not sent"):
        target_for(title, loader.load(None, folders=[]))


def test_a_file_with_only_a_boundary_gives_the_work_to_the_users_model_inside(
    own, repository, tmp_path
):
    models = {"main": {"Sku": "GlobalStandard"}, "eu": {"Sku": "Standard", "Region": "westeurope"}}
    (tmp_path / "config.json").write_text(json.dumps({"Endpoint": USUAL, "Models": models}))
    own = loader.load(None, folders=[])
    assert target_for(in_folder(repository(Boundary="eu")), own).deployment == "eu"


def test_a_private_gateway_follows_a_file_that_it_did_not_start_with(own, repository):
    folder = repository(LISTED)
    elsewhere = Repositories(is_service=False)
    assert target_for(in_folder(folder), own, repositories=elsewhere).key == f"{LISTED} d"
    there = Repositories(False, [folder.parent / "afclaude.config.json"])
    assert target_for(in_folder(folder), own, repositories=there).key == f"{USUAL} main"
