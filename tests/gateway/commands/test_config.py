"""`afclaude config`."""

import asyncio
import json

import pytest
from lab import said

from afclaude_gateway.commands import arguments
from afclaude_gateway.commands import config as command
from afclaude_gateway.config import loader
from afclaude_translation.errors import GatewayError

COMMENTED = """\
{
  // our resource
  "Endpoint": "one.services.ai.azure.com",
  "Models": {"main": "sonnet", "gpt-5.6": ["east", /* spare */ {"Deployment": "west"}]},
}
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("AFClaude__Home", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "config.json"
    path.write_text(COMMENTED)
    return path


@pytest.fixture
def config(file, capsys):
    """A function that runs the command, and returns what it printed on stdout."""

    def run(*words):
        asyncio.run(command.run(arguments.parse(["config", *words])))
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    "key", ["Budget.DailyUsd", "budget.dailyusd", "AFClaude__Budget__DailyUsd"]
)
def test_a_value_is_set_read_and_removed_and_the_comments_stay(config, file, key):
    config("set", key, "12.5")
    assert loader.load(None).app.daily_budget_usd == 12.5
    assert config("get", "Budget.DailyUsd") == "12.5\n"
    config("unset", key)
    assert loader.load(None).app.daily_budget_usd is None
    assert "// our resource" in file.read_text() and "/* spare */" in file.read_text()


@pytest.mark.parametrize(
    "written",
    [
        {"Foundry": {"keepcache": False}},
        {"Foundry__KeepCache": False},
        {"KeepCache": False, "Foundry": {"KeepCache": False}},
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_setting_is_changed_where_and_how_it_is_written(config, file, written, encoding):
    file.write_text(json.dumps({"Endpoint": "a.test", "Deployment": "d"} | written), encoding)
    config("set", "KeepCache", "true")
    assert loader.load(None).targets[0].keeps_cache
    assert json.detect_encoding(file.read_bytes()) == encoding
    config("unset", "KeepCache")
    assert "keepcache" not in file.read_text(encoding).lower()


def test_a_key_reaches_one_target_by_its_number_and_all_without(config):
    config("set", "Models.gpt-5.6.Api", "chat")
    config("set", "Models.gpt-5.6.1.Price.Input", "3")
    config("set", "Models.main.Model", "claude-opus-5-5")
    config("set", "Models.new-1.5", "5.10")
    models = loader.load(None).models
    assert [(each.api, bool(each.price)) for each in models["gpt-5.6"]] == [
        ("chat", False),
        ("chat", True),
    ]
    assert (models["main"][0].deployment, models["main"][0].model) == ("sonnet", "claude-opus-5-5")
    assert models["new-1.5"][0].deployment == "5.10"
    assert config("get", "Models.gpt-5.6.1.Deployment") == "west\n"


def test_a_new_default_beats_a_deployment_at_the_top_level(config, file):
    written = {"Endpoint": "a.test", "Deployment": "old", "Model": "gpt-5", "Models": {"new": "d"}}
    file.write_text(json.dumps(written))
    config("set", "Roles.Default", "new")
    settings = loader.load(None)
    assert (settings.roles["Default"], settings.models["old"][0].model) == ("new", "gpt-5")


@pytest.mark.parametrize(
    "words, told",
    [
        (["set", "Roles.Default", "nobody"], "there is no model 'nobody'"),
        (["set", "Budget.DailyUsd", "1,50"], "must be a number"),
        (["set", "Budgte.DailyUsd", "1"], "Did you mean 'Budget'"),
        (["set", "Models.gpt-5.6.7.Api", "chat"], "not a JSON object"),
        (["unset", "Endpoint"], "has no endpoint"),
    ],
)
def test_a_change_that_would_break_the_settings_is_not_saved(
    config, file, words, told, monkeypatch
):
    monkeypatch.setenv("AFClaude__Budget__DailyUsd", "5")  # which must not hide a bad value
    with pytest.raises(GatewayError, match=told):
        config(*words)
    assert file.read_text() == COMMENTED


def test_a_misspelt_key_can_be_removed(config, file):
    file.write_text('{"Endpiont": "a.test"}')
    config("unset", "Endpiont")
    assert json.loads(file.read_text()) == {}


def test_no_secret_is_printed(config, monkeypatch):
    monkeypatch.setenv("Foundry__Headers", '{"x-key": "hush1"}')
    config("set", "ApiKey", "hush2")
    config("set", "Http.Token", "hush3")
    config("set", "Models.main.TokenCommand", '["mint", "--password", "hush4"]')
    config("set", "Endpoint", "https://a.test/ai?subscription-key=hush5")
    printed = config("get") + config("get", "ApiKey") + config("get", "Models")
    assert printed.count("[secret]") == 7
    assert "hush" not in printed


def test_a_connected_client_follows_and_keeps_the_model_that_was_picked(lab):
    lab.save_settings(Models={"main": "cedar", "other": "amber", "third": "flint"})
    said(lab.run("connect", "claude-code"))
    path = lab.home / ".claude" / "settings.json"
    assert "ANTHROPIC_MODEL" not in json.loads(path.read_text())["env"]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"model": "other"}))

    said(lab.run("config", "set", "AutoCompactWindow", "150000"))
    written = json.loads(path.read_text())
    assert written["model"] == "other"
    assert written["modelSettings"]["other"] == {"autoCompactWindow": 150000}
    said(lab.run("config", "set", "Roles.Default", "third"))
    assert json.loads(path.read_text())["model"] == "third"
    said(lab.run("disconnect", "claude-code"))
    assert not path.exists() or json.loads(path.read_text()) == {}


@pytest.mark.parametrize("model, is_asked", [("gpt-4o", False), ("house-model", True)])
def test_a_rate_is_asked_for_where_no_list_price_gives_it(config, capsys, model, is_asked):
    def set_rate(rate):
        asyncio.run(command.run(arguments.parse(["config", "set", rate, "2"])))
        return capsys.readouterr().err

    config("set", "Models.main.Model", model)
    assert ("set Models.main.Price.Output" in set_rate("Models.main.Price.Input")) == is_asked
    assert "lacks" not in set_rate("Models.main.Price.Output")
