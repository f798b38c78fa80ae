"""Which changes of Claude Code's model during `launch` are taken back."""

import json

import pytest

from afclaude_gateway.clients import connections, picked_model
from afclaude_gateway.config import loader


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("AFClaude__Home", str(tmp_path))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    return tmp_path / "settings.json"


@pytest.fixture
def settings(tmp_path):
    config = {"Endpoint": "one.openai.azure.com", "Models": {"main": "a", "other": "b"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    return loader.load(None, {"AFClaude__Home": str(tmp_path)}, folders=[])


@pytest.mark.parametrize(
    "before, during, after, remembered",
    [
        ({}, {"model": "other[1m]"}, {}, "other"),
        ({"model": "opus"}, {"model": "OTHER"}, {"model": "opus"}, "other"),
        ({"model": "opus"}, {"model": "b"}, {"model": "opus"}, "other"),
        ({"model": "opus"}, {}, {"model": "opus"}, "main"),
        ({"model": "opus"}, {"model": "haiku"}, {"model": "haiku"}, ""),
        ({"model": "other"}, {"model": "other"}, {"model": "other"}, ""),
        ({"model": "main", "apiKeyHelper": "until disconnect"}, {}, {}, ""),
    ],
)
def test_only_a_new_choice_of_afclaudes_is(path, settings, before, during, after, remembered):
    path.write_text(json.dumps(before))
    watcher = picked_model.Watcher(settings)
    path.write_text(json.dumps(during))
    watcher.put_back()
    watcher.put_back()
    assert json.loads(path.read_text()) == after
    assert picked_model.remembered(settings) == remembered
    assert picked_model.remembered(settings._replace(roles={"Default": "other"})) == ""


def test_a_connected_session_keeps_its_choice(path, settings):
    planned = connections.Connection(path, None, "", [], [], 1, ["main", "other"])
    connections.connect("claude-code", planned, {("model",): '"main"'})
    watcher = picked_model.Watcher(settings)
    path.write_text('{"model": "other"}')
    watcher.put_back()
    assert connections.model_in(path) == "other"


def test_one_of_claude_codes_own_names_is_once_the_session_shows_it(path, settings):
    path.write_text('{"model": "opus"}')
    watcher = picked_model.Watcher(settings)
    path.write_text('{"model": "haiku"}')
    watcher.put_back("sonnet")
    assert json.loads(path.read_text()) == {"model": "haiku"}
    watcher.put_back("haiku")
    assert json.loads(path.read_text()) == {"model": "opus"}
