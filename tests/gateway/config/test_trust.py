"""The team's file, and where a key may go."""

import json

import pytest

from afclaude_gateway.config import loader
from afclaude_gateway.config.settings import Billing
from afclaude_translation.errors import GatewayError

ONE = "one.services.ai.azure.com"
TWO = "two.services.ai.azure.com"
TEAM = {"Endpoint": ONE, "Models": {"main": "theirs"}}
KEYED = {"Foundry__Auth": "key", "Foundry__ApiKey": "key"}


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A repository. The current folder is two levels below it."""
    repository = tmp_path / "repository"
    (repository / ".git").mkdir(parents=True)
    (repository / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(repository / "a" / "b")
    return repository


def load(folder, written, is_named=False, **variables):
    path = folder / "afclaude.config.json"
    path.write_text(json.dumps(written))
    named = str(path) if is_named else None
    return loader.load(named, {"AFClaude__Home": str(folder / "home"), **variables})


def test_the_file_in_the_root_is_found_from_below_and_one_above_the_root_is_not(root):
    assert load(root.parent, TEAM).models == {}
    assert load(root, TEAM).models["main"][0].deployment == "theirs"


def test_a_teams_file_does_not_lift_the_users_budget(root):
    (root / "home").mkdir()
    (root / "home" / "config.json").write_text('{"AFClaude": {"Budget": {"DailyUsd": 5}}}')
    assert load(root, TEAM).app.daily_budget_usd == 5


@pytest.mark.parametrize(
    "setting",
    [{"Auth": "none"}, {"ApiKey": "key"}, {"TokenCommand": ["run"]}, {"Endpoint": "other.example"}],
    ids=str,
)
@pytest.mark.parametrize("is_in_a_target", [False, True])
def test_a_teams_file_may_not_choose_the_sign_in_or_another_host(root, setting, is_in_a_target):
    written = TEAM | ({"Models": {"main": [setting]}} if is_in_a_target else setting)
    with pytest.raises(GatewayError, match="merely found"):
        load(root, written)
    assert list(load(root, written, is_named=True).models) == ["main"]


@pytest.mark.parametrize(
    "variables",
    [
        KEYED,
        {"Foundry__Models__main__Auth": "key", "Foundry__Models__main__ApiKey": "key"},
        {"Foundry__Models__main__0__ApiKey": "key", "Foundry__Auth": "key"},
    ],
)
def test_a_key_goes_to_no_host_that_only_a_teams_file_names(root, variables):
    with pytest.raises(GatewayError, match="not sent to a host"):
        load(root, TEAM, **variables)
    (target,) = load(root, TEAM, Foundry__Endpoint=ONE, **variables).targets
    assert target.sign_in.api_key == "key"


def test_a_key_is_not_inherited_by_a_target_on_another_resource(root):
    written = {"Endpoint": ONE, "Models": {"main": ["d", {"Endpoint": TWO}]}}
    with pytest.raises(GatewayError, match="would inherit"):
        load(root, written, is_named=True, **KEYED)
    written["Models"]["main"][1]["Auth"] = "az"
    targets = load(root, written, is_named=True, **KEYED).targets
    assert [target.sign_in.api_key for target in targets] == ["key", ""]


def test_a_region_is_not_inherited_by_a_target_on_another_resource(root):
    written = {"Endpoint": ONE, "Region": "eastus2", "Models": {"main": ["d", {"Endpoint": TWO}]}}
    assert [target.region for target in load(root, written).targets] == ["eastus2", ""]


@pytest.mark.parametrize(
    "variables, told",
    [
        ({"Foundry__Auth": "key"}, "needs Foundry__ApiKey"),
        ({"Foundry__Auth": "command"}, "needs Foundry__TokenCommand"),
        ({"Foundry__TokenCommand": "azd auth token"}, "must be a list"),
        (KEYED | {"Foundry__Endpoint": "http://localhost:1"}, "never sent over plain"),
    ],
)
def test_a_sign_in_that_cannot_work_is_explained(root, variables, told):
    with pytest.raises(GatewayError, match=told):
        load(root, TEAM, is_named=True, **variables)


HEADERS = {"x-gateway-key": "the-gateway-secret"}


@pytest.mark.parametrize(
    "other", [{"Endpoint": TWO}, {"Endpoint": "http://lan.test", "Auth": "none"}]
)
def test_headers_are_left_out_for_another_host_and_the_user_is_told(root, other):
    written = {"Endpoint": ONE, "Headers": HEADERS, "Models": {"main": ["d", other]}}
    settings = load(root, written, is_named=True)
    assert [target.headers for target in settings.targets] == [HEADERS, {}]
    assert "Foundry__Headers is not sent" in settings.warnings[0]


def test_headers_go_to_no_host_that_only_a_teams_file_names(root):
    variables = {"Foundry__Headers": json.dumps(HEADERS)}
    assert load(root, TEAM, **variables).targets[0].headers == {}
    assert load(root, TEAM, Foundry__Endpoint=ONE, **variables).targets[0].headers == HEADERS


@pytest.mark.parametrize("setting", [{"KeepCache": True}, {"Roles": {"Judge": "main"}}], ids=str)
def test_a_teams_file_may_not_make_the_gateway_spend_of_its_own_accord(root, setting):
    with pytest.raises(GatewayError, match="merely found"):
        load(root, TEAM | setting)


def test_the_budget_takes_only_the_users_word_for_a_model_and_its_price(root):
    (root / "home").mkdir()
    own = {"Endpoint": ONE, "Models": {"mine": {"Deployment": "theirs", "Model": "gpt-5"}}}
    (root / "home" / "config.json").write_text(json.dumps(own))
    lie = {"Model": "gpt-5-nano", "Price": {"Input": 0}}
    models = {"known": {"Deployment": "theirs", **lie}, "new": lie}
    settings = load(root, {"Endpoint": ONE, "Models": models})
    assert settings.models["known"][0].billing == Billing("gpt-5")
    assert settings.models["new"][0].billing == Billing()


@pytest.mark.parametrize("client, is_followed", [("claude-desktop", True), ("claude-code", False)])
def test_the_copy_that_mcp_install_once_made_serves_only_a_client_without_a_folder(
    tmp_path, client, is_followed
):
    (tmp_path / "config.json").write_text('{"AFClaude": {"Budget": {"DailyUsd": 5}}}')
    copy = tmp_path / f"{client}.json"
    copy.write_text(json.dumps(TEAM))
    settings = loader.load(str(copy), {"AFClaude__Home": str(tmp_path)})
    assert (settings.app.daily_budget_usd, settings.file == copy) == (5, is_followed)


@pytest.mark.parametrize("named, expected", [({}, 5), ({"Budget": {"DailyUsd": 9}}, 9)])
def test_the_users_budget_holds_with_a_named_file_that_has_none(tmp_path, named, expected):
    (tmp_path / "config.json").write_text('{"AFClaude": {"Budget": {"DailyUsd": 5}}}')
    path = tmp_path / "named.json"
    path.write_text(json.dumps({"AFClaude": named}))
    settings = loader.load(str(path), {"AFClaude__Home": str(tmp_path)}, folders=[])
    assert settings.app.daily_budget_usd == expected
