"""Managed settings that keep a client from afclaude are named before anything is changed."""

import argparse
import asyncio
import json

import pytest

from afclaude_gateway.clients import claude_code, policies
from afclaude_gateway.commands import connect, execute
from afclaude_gateway.config import loader
from afclaude_gateway.system import processes
from afclaude_translation.errors import GatewayError

URL = "http://127.0.0.1:5278"
PIN = {"ANTHROPIC_FOUNDRY_BASE_URL": f"{URL}/anthropic"}
PROXY = {"HTTPS_PROXY": "http://proxy.example.test"}


@pytest.fixture(autouse=True)
def managed(tmp_path, monkeypatch):
    """Returns the folder that stands in for the organization's."""
    folder = tmp_path / "managed"
    folder.mkdir()
    codex_files = (folder / "requirements.toml", folder / "managed_config.toml")
    monkeypatch.setattr(claude_code, "managed_files", lambda: [folder / "settings.json"])
    monkeypatch.setattr(policies, "codex_files", lambda: codex_files)
    return folder


@pytest.mark.parametrize(
    "settings, named",
    [
        ({"allowedProviders": ["foundry"]}, "allowedProviders"),
        ({"allowedProviders": ["foundry"], "env": PIN}, "allowedProviders"),
        ({"allowedProviders": ["foundry", "customEndpoint"]}, "allowedProviders"),
        ({"availableModels": ["opus", "team-son"]}, "availableModels"),
        ({"availableModels": []}, "availableModels"),
        ({"forceLoginOrgUUID": "any"}, "forceLoginOrgUUID"),
        ({"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}, "CLAUDE_CODE_USE_BEDROCK"),
        ({"env": {"ANTHROPIC_FOUNDRY_BASE_URL": "https://other.test"}}, "FOUNDRY_BASE_URL"),
        ({"env": PROXY | {"no_proxy": "corp"}}, "no_proxy"),
    ],
)
def test_a_policy_that_stops_claude_code(managed, settings, named):
    (managed / "settings.json").write_text(json.dumps(settings), "utf-16")
    with pytest.raises(GatewayError, match=named):
        policies.check_claude_code(URL, "team-sonnet", {}, is_connection=False)


@pytest.mark.parametrize(
    "settings",
    [
        {"allowedProviders": ["customEndpoint"], "env": PIN},
        {"availableModels": ["sonnet"]},
        {"availableModels": ["Team"]},
        {"env": {"CLAUDE_CODE_USE_BEDROCK": "0", "ANTHROPIC_BASE_URL": "https://other.test"}},
        {"env": PROXY | {"no_proxy": "corp,127.0.0.1"}},
    ],
)
def test_a_policy_that_leaves_room(managed, settings):
    (managed / "settings.json").write_text(json.dumps(settings))
    assert policies.check_claude_code(URL, "team-sonnet", {}, is_connection=True) is None


def test_a_managed_helper_stops_only_a_connection(managed):
    (managed / "settings.json").write_text('{"apiKeyHelper": "theirs"}')
    policies.check_claude_code(URL, "main", {}, is_connection=False)
    with pytest.raises(GatewayError, match="apiKeyHelper"):
        policies.check_claude_code(URL, "main", {}, is_connection=True)


def test_codex_must_be_allowed_the_name_that_it_would_use(managed):
    (managed / "requirements.toml").write_text("allowed_model_providers = [\n 'afclaude',\n]")
    policies.check_codex("afclaude")
    with pytest.raises(GatewayError, match="allowed_model_providers"):
        policies.check_codex("afclaude_service")


@pytest.mark.parametrize("command", ["connect", "exec"])
@pytest.mark.parametrize("client, program", [("claude-code", "claude"), ("codex", "codex")])
def test_nothing_is_changed_or_started(lab, managed, monkeypatch, command, client, program):
    (managed / "settings.json").write_text('{"allowedProviders": ["foundry"]}')
    (managed / "requirements.toml").write_text('allowed_model_providers = ["azure"]')
    lab.save_settings(Auth="none")
    monkeypatch.setenv("AFClaude__Home", str(lab.data))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(lab.home / "claude"))
    monkeypatch.setenv("CODEX_HOME", str(lab.home / "codex"))
    monkeypatch.setattr(processes, "find_program", lambda name, *_: str(lab.bin / name))
    monkeypatch.setattr(connect, "start_logging", lambda *_, **__: None)
    options = argparse.Namespace(command=command, client=client, arguments=[program], config=None)
    with pytest.raises(GatewayError, match="sets allowed"):
        if command == "connect":
            asyncio.run(connect.run(options))
        else:
            asyncio.run(execute.run(options, loader.load(None, folders=[])))
    assert list(lab.home.iterdir()) == [lab.data]
    assert not (lab.data / "service").exists()


def test_the_sonnet_role_is_available_as_sonnet_under_any_name(managed):
    (managed / "settings.json").write_text('{"availableModels": ["sonnet"]}')
    policies.check_claude_code(URL, "main", {"Sonnet": "main"}, is_connection=True)
    with pytest.raises(GatewayError, match="availableModels"):
        policies.check_claude_code(URL, "main", {"Sonnet": "other"}, is_connection=True)
