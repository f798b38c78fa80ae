"""`afclaude config`."""

import asyncio
import json
import re

import psutil
import pytest
from lab import said, wait_for

from afclaude_gateway.commands import arguments
from afclaude_gateway.commands import config as command
from afclaude_gateway.config import loader
from afclaude_gateway.system import locks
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


@pytest.fixture
def told(file, capsys):
    """A function that runs the command, and returns its messages with wrapped lines joined."""

    def run(*words):
        asyncio.run(command.run(arguments.parse(["config", *words])))
        return " ".join(capsys.readouterr().err.split())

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
        (["set", "Budgte.DailyUsd", "1"], "Did you mean 'Budget.DailyUsd'"),
        (["set", "Jugde", "main"], "Did you mean 'Roles.Judge'"),
        (["set", "Port", "4000"], "Did you mean 'Launch.Port' or 'Service.Port'"),
        (["set", "Models.mian.Api", "chat"], "there is no model 'mian'"),
        (["set", "Boundary", "mars"], "^Nothing was saved: there is no Boundary 'mars'"),
        (["set", "model", "nobody"], "there is no model 'nobody'"),
        (["set", "Models.gpt-5.6.7.Api", "chat"], "has no item 7"),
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


def test_keys_that_are_refused_can_be_removed_one_by_one(config, file):
    wrong = ["Endpiont", "Budget.DailyUsd", "Judge"]
    file.write_text(json.dumps(dict.fromkeys(wrong, 1)))
    for key in wrong:
        config("unset", key)
    assert json.loads(file.read_text()) == {}


@pytest.mark.parametrize(
    "key, value, shown",
    [
        ("model", "gpt-5.6", "Roles.Default = gpt-5.6"),
        ("default", "gpt-5.6", "Roles.Default = gpt-5.6"),
        ("Judge", "main", "Roles.Judge = main"),
        ("DailyUsd", "5", "Budget.DailyUsd = 5"),
        ("budget", "5", "Budget.DailyUsd = 5"),
        ("ApiKey", "hush", "ApiKey = [secret]"),
    ],
)
def test_a_key_is_taken_as_people_type_it_and_the_saved_value_is_shown(
    config, told, key, value, shown
):
    assert f"Saved {shown}, in" in told("set", key, value)
    assert shown in config("get").splitlines()


def test_beside_a_lone_deployment_model_still_names_what_is_behind_it(config, file):
    file.write_text('{"Endpoint": "a.test", "Deployment": "d"}')
    config("set", "Model", "gpt-5")
    assert loader.load(None).models["d"][0].model == "gpt-5"


@pytest.mark.parametrize("role", ["Default", "Judge", "Haiku"])
@pytest.mark.parametrize("written", ['{"Api": "embeddings"}', '{"Model": "text-embedding-3"}'])
def test_an_embedding_model_takes_no_role(config, role, written):
    config("set", "Models.vectors", written)
    with pytest.raises(GatewayError, match=r"makes embeddings.*main, gpt-5\.6\."):
        config("set", role, "vectors")


def test_a_new_model_does_not_become_the_default_by_standing_first(config):
    config("set", "Models.new", "another")
    assert loader.load(None).roles["Default"] == "main"


def test_a_value_that_every_target_overrides_is_said_to_be_unused(told):
    assert "None of your models" not in told("set", "Api", "chat")
    for model in ("main", "gpt-5.6"):
        told("set", f"Models.{model}.Api", "responses")
    assert "config set Models.NAME.Api" in told("set", "Api", "chat")


def test_a_boundary_says_what_it_leaves_out_or_that_nothing_is_inside(told):
    assert "DataZoneStandard or Standard" in told("set", "Boundary", "eu")
    told("set", "Models.gpt-5.6.1.Sku", "DataZoneStandard")
    told("set", "Region", "swedencentral")
    output = told("set", "Boundary", "EU")
    assert re.search(r"Left out by .*: main, east on \S+ \(from gpt-5.6\)\.", output)
    assert "The default is gpt-5.6." in output
    assert "The default is gpt-5.6." in told("set", "Roles.Default", "main")


def waits_to_edit(process):
    assert process.poll() is None
    opened = psutil.Process(process.pid).open_files()
    return any(each.path.endswith("settings.lock") for each in opened)


def test_changes_at_the_same_time_are_all_kept(lab):
    lab.save_settings()
    commands = [["config", "set", f"Models.m{number}", "cedar"] for number in range(6)]
    with locks.holding(lab.data / "settings.lock", 1):
        processes = [lab.start([*lab.command, *words], lab.env()) for words in commands]
        wait_for(lambda: all(map(waits_to_edit, processes)))
        lab.save_settings(Models={"main": "cedar", "late": "amber"})
    assert [process.wait(60) for process in processes] == [0] * 6
    assert len(json.loads((lab.data / "config.json").read_text())["Models"]) == 8


def test_a_connected_client_lists_only_the_models_within_a_new_boundary(lab):
    in_the_eu = {"Deployment": "flint", "Sku": "DataZoneStandard", "Region": "swedencentral"}
    lab.save_settings(Models={"main": "cedar", "eu": in_the_eu})
    said(lab.run("connect", "claude-code"))

    def listed():
        written = json.loads((lab.home / ".claude" / "settings.json").read_text())
        return written["model"], [each["model"] for each in written["modelPicker"]["options"]]

    said(lab.run("config", "set", "Boundary", "eu"))
    assert listed() == ("eu", ["eu"])
    assert said(lab.run("config", "set", "Boundary", "us")).count("None of your models") == 1
    said(lab.run("config", "unset", "Boundary"))
    assert listed() == ("main", ["main", "eu"])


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
def test_a_rate_is_asked_for_where_no_list_price_gives_it(told, model, is_asked):
    told("set", "Models.main.Model", model)
    output = told("set", "Models.main.Price.Input", "2")
    assert ("set Models.main.Price.Output" in output) == is_asked
    assert "lacks" not in told("set", "Models.main.Price.Output", "2")
