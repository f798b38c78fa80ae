"""A model that the client's own settings choose, under `launch` and `exec`."""

import json

import pytest
from lab import said

from afclaude_gateway.clients import chosen_model
from afclaude_gateway.config import loader
from afclaude_translation.errors import GatewayError

ANYWHERE = {"Sku": "GlobalStandard", "Model": "claude-sonnet-5-6"}
EU = {"Sku": "DataZoneStandard", "Region": "swedencentral", "Model": "gpt-5.6-sol"}


@pytest.fixture
def load(tmp_path, monkeypatch):
    """A function that returns settings with a Global model and one in the EU."""
    monkeypatch.setenv("AFClaude__Home", str(tmp_path))
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    monkeypatch.delenv("ANTHROPIC_MODEL", raising=False)
    monkeypatch.chdir(tmp_path)

    def load(default="main", other=EU):
        models = {"main": ANYWHERE, "other": other}
        config = {"Endpoint": "a.openai.azure.com", "Models": models, "Roles": {"Default": default}}
        (tmp_path / "config.json").write_text(json.dumps(config))
        return loader.load(None)

    return load


def claude_starts_on(settings, *users_settings):
    name = chosen_model.name_for_claude_code(settings, [{}, *users_settings])
    return chosen_model.resolve(settings, name)


@pytest.mark.parametrize(
    "project, expected",
    [
        ({"model": "other"}, "other"),
        ({"model": "OTHER[1m]"}, "other"),
        ({"model": "gpt-5.6-sol"}, "other"),
        ({"model": "main", "env": {"ANTHROPIC_MODEL": "other"}}, "other"),
        ({"model": "opus"}, "main"),
        ({"model": "gpt-4o"}, "main"),
        ({"env": {"ANTHROPIC_MODEL": "us.anthropic.claude-sonnet-4-5-v1:0"}}, "main"),
    ],
)
def test_claude_codes_settings(load, project, expected):
    assert claude_starts_on(load(), project) == expected


def test_a_name_that_was_chosen_for_the_vendor_does_not_widen_the_place(load):
    assert claude_starts_on(load(default="other"), {"model": "claude-sonnet-5-6"}) == "other"


def test_an_unknown_name_stops_unless_there_is_only_one_place(load, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_MODEL", "ohter")
    with pytest.raises(GatewayError, match=r"client's own settings.*'ohter'"):
        claude_starts_on(load())
    assert claude_starts_on(load(other=ANYWHERE)) == "main"


@pytest.mark.parametrize(
    "name, arguments, expected",
    [
        ("config.toml", [], "other"),
        ("eu.config.toml", ["--profile", "eu"], "other"),
        ("eu.config.toml", [], ""),
        (".codex/config.toml", [], "other"),
        ("client/.codex/config.toml", ["exec", "-C", "client"], "other"),
    ],
)
def test_codexs_settings(load, tmp_path, name, arguments, expected):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text('model = "other"\n')
    assert chosen_model.name_for_codex(load(), arguments) == expected


def test_launch_and_exec_start_on_it(lab):
    lab.save_settings(Models={"amber": ANYWHERE, "cedar": EU})
    (lab.work / ".claude").mkdir()
    (lab.work / ".claude" / "settings.json").write_text('{"model": "CEDAR"}')
    (lab.work / ".codex").mkdir()
    (lab.work / ".codex" / "config.toml").write_text('model = "cedar"')
    for name in ("claude", "script"):
        lab.stand_in(name, "print('on', os.environ['ANTHROPIC_MODEL'])")
        assert "on cedar" in lab.run("exec", name).stdout
    lab.stand_in("codex", "print(sys.argv)")
    assert "model='cedar'" in said(lab.run("exec", "codex"))

    assert "on ceder" in lab.run("exec", "script", ANTHROPIC_MODEL="ceder").stdout
