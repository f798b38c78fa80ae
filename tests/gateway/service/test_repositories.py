"""A connected client in a repository that has a settings file of its own."""

import asyncio
import json
from xml.sax.saxutils import escape

import pytest
from desk import messages, request

from afclaude_gateway.config import loader
from afclaude_gateway.service.repositories import Repositories
from afclaude_gateway.sessions.session import Sessions
from afclaude_translation.errors import GatewayError

USUAL = "usual.services.ai.azure.com"
LISTED = "listed.services.ai.azure.com"
CLAUDE_CODE = {"user-agent": "claude-cli/2.1.358", "x-claude-code-session-id": "one"}


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setenv("AFClaude__Home", str(tmp_path))
    models = {"main": {"Endpoint": USUAL}, "other": {"Endpoint": LISTED, "Tenant": "theirs"}}
    (tmp_path / "config.json").write_text(json.dumps({"Models": models}))
    return loader.load(None, search_project=False)


@pytest.fixture
def repository(tmp_path):
    """A function that writes a repository's file for a host, and returns a folder below it."""

    def write(host):
        root = tmp_path / "O'Brien's R&D"
        (root / ".git").mkdir(parents=True)
        (root / "afclaude.config.json").write_text(
            json.dumps({"Endpoint": host, "Deployment": "d"})
        )
        return root / "src"

    return write


def in_folder(folder, client="claude"):
    if client == "codex":
        escaped = escape(str(folder), {"'": "&apos;"})
        text = f"<environment_context><cwd>{escaped}</cwd></environment_context>"
        return request("responses", {"input": [{"role": "user", "content": text}]})
    return request("messages", messages("hi", system=f"Working directory: {folder}"), CLAUDE_CODE)


def target_for(asked, own, sessions=None):
    async def find():
        session, _ = (sessions or Sessions()).read(asked)
        settings = await Repositories().settings_for(asked, session, own)
        return settings.models[settings.resolve(asked.model)][0]

    return asyncio.run(find())


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_the_file_is_followed_to_a_resource_that_the_user_lists_too(own, repository, client):
    target = target_for(in_folder(repository(LISTED), client), own)
    assert (target.key, target.sign_in.tenant) == (f"{LISTED} d", "theirs")


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_work_for_any_other_resource_stops(own, repository, client):
    folder = repository("unknown.services.ai.azure.com")
    with pytest.raises(GatewayError, match=r"afclaude\.config\.json .* `afclaude launch`"):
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
    target = target_for(in_folder(repository(USUAL)), loader.load(None, search_project=False))
    assert (target.deployment, str(target.boundary)) == ("d", "EU data zone")
