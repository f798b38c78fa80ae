"""Settings as people save and type them."""

import json

import pytest

from afclaude_gateway.config import loader
from afclaude_translation.errors import GatewayError

HOST = "https://one.services.ai.azure.com/"
CLEAN = json.dumps({"Endpoint": HOST, "Deployment": "café"}, indent=2, ensure_ascii=False)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """`load(content, name, **variables)` saves a file in the current folder and loads settings.

    Only `named.json` is passed as with --config. The loader has to find any other name itself.
    """

    def load_settings(content=None, name="named.json", **variables):
        if isinstance(content, dict):
            content = json.dumps(content)
        if isinstance(content, str):
            content = content.encode()
        named = None
        if content is not None:
            (tmp_path / name).write_bytes(content)
            if name == "named.json":
                named = name
        return loader.load(named, {"AFClaude__Home": str(tmp_path / "home"), **variables})

    monkeypatch.chdir(tmp_path)
    return load_settings


@pytest.mark.parametrize(
    "saved",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("{", '{"Version": 1.0,'),
        CLEAN.replace("Endpoint", "ENDPOINT").replace('café"', ' café ", // ours\n/* a "note" */'),
        f'{{"Logging": {{}}, "Foundry": {CLEAN}}}',
        f'{{"Foundry__Endpoint": "{HOST}", "Foundry:Deployment": "café"}}',
    ],
    ids=range(8),
)
def test_a_file_however_it_was_saved(load, saved):
    assert load(saved).models == load(CLEAN).models


@pytest.mark.parametrize(
    "saved, told",
    [
        ('{\n"Endpont": "x"}', r"named.json, line 2, key 'Endpont'.*Did you mean 'Endpoint'"),
        ('{\n"Api": "x",\n"api": "y"}', r"line 3.*given twice"),
        ('{\n\n"Endpoint" "x"}', r"line 3, column 12"),
        ('{"AFClaude": {"Home": "C:\\Users"}}', r"Windows path"),
        ('{"ContextWindow": "128,000"}', r"Foundry__ContextWindow must be a whole number"),
        ('{"Roles": {"Haiku": "absent"}}', r"no model 'absent'"),
        ('{"Deployment": "a"}', r"has no endpoint"),
        ('{"Deployment": "a", "Endpoint": "http://one.example"}', r"never sent over plain http"),
        ('{"Tenant": "--debug"}', r"Foundry__Tenant must be"),
        ('{"Subscription": "a&calc"}', r"Foundry__Subscription must be"),
        ('{"Scope": "@secrets.txt"}', r"Foundry__Scope must be"),
        ('{"Headers": {"a": "b\\r\\nc: d"}}', r"one line of printable text"),
        ('{"Foundry": {}, "AFClaud": {}}', r"Did you mean 'AFClaude'"),
        ('{"TraceDir": "x"}', r"Did you mean 'AFClaude__TraceDir'"),
        ('{"Foundry": {}, "Budget.DailyUsd": 1}', r"mean 'AFClaude__Budget__DailyUsd'"),
        ('{"Foundry": {}, "Judge": "a"}', r"Did you mean 'Foundry__Roles__Judge'"),
        ('{"Foundry": {}, "Limits": {}}', r"there is no setting 'Limits'"),
        ('{"Version": 2}', r"needs a newer afclaude"),
        (CLEAN.encode("cp1252"), r"Save it as UTF-8"),
        ("[" * 10**5, r"nested too deeply"),
        (" " * 2**21, r"larger than 1 MB"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_mistakes_are_located(load, saved, told):
    with pytest.raises(GatewayError, match=told):
        load(saved)


def test_variables_in_any_case_beat_the_file_key_by_key(load):
    loaded = load(
        {"Endpoint": HOST, "Deployment": "a", "Price": {"Input": 1}},
        FOUNDRY__DEPLOYMENT='"b"',
        foundry__price__output="2",
    )
    (target,) = loaded.models[loaded.roles["Default"]]
    assert target.deployment == "b"
    assert target.price.input == 1
    assert target.price.output == 2


@pytest.mark.parametrize(
    "written",
    ["a", ["a"], {"Deployment": "a"}, [{"Deployment": "a", "ContextWindow": 9000}]],
    ids=str,
)
@pytest.mark.parametrize(
    "name", ["Foundry__Models__main__ContextWindow", "Foundry__Models__main__0__ContextWindow"]
)
def test_a_variable_changes_one_key_of_a_model(load, written, name):
    loaded = load({"Endpoint": HOST, "Models": {"main": written}}, **{name: "50000"})
    (target,) = loaded.models["main"]
    assert target.deployment == "a"
    assert target.window == 50000


def test_a_file_of_format_1_with_chains_and_roles(load):
    fallback = {
        "Endpoint": "two.openai.azure.com",
        "Deployment": "sonnet",
        "Tenant": "t",
        "Api": "anthropic",
    }
    written = {
        "Version": 1,
        "Endpoint": HOST,
        "Models": {"main": [{"Deployment": "sonnet"}, fallback], "small": "mini"},
        "Roles": {"Haiku": "small"},
    }
    loaded = load(written)
    keys = [target.key for target in loaded.models["main"]]
    assert keys == ["one.services.ai.azure.com sonnet", "two.services.ai.azure.com sonnet"]
    assert loaded.resolve("SMALL") == "small"
    assert loaded.resolve("claude-haiku-4-5") == "small"
    assert loaded.resolve("gpt-5") == "main"


def test_a_file_of_the_dotnet_afclaude(load):
    written = {
        "Endpoint": HOST,
        "Deployment": "a",
        "MaxTokensParam": "auto",
        "ModelRoles": {"Haiku": "b"},
    }
    assert load(written, "afclaude.config.json").roles == {"Default": "a", "Haiku": "b"}


@pytest.mark.parametrize("name", ["afclaude.config.json", "appsettings.json"])
@pytest.mark.parametrize(
    "written",
    [
        {"Foundry": {"Endpoint": "https://one.services.ai.azure.com.example/"}},
        {"Foundry": {"Models": {"a": [{"Endpoint": "https://other.example/"}]}}},
        {"Foundry": {"Models": {"a": {"0": {"Scope": "https://management.azure.com/.default"}}}}},
        {"Foundry__Headers__x": "y"},
        {"AFClaude": {"Mcp": {"Root": "/"}}},
        {"AFClaude": {"AzPath": "./az"}},
    ],
    ids=str,
)
def test_a_cloned_repository_may_only_choose_models(load, name, written):
    with pytest.raises(GatewayError, match="merely found in the current folder"):
        load(written, name)


def test_another_programs_appsettings_is_ignored_even_if_broken(load):
    assert load('{"Logging": ', "appsettings.json").file is None


@pytest.mark.parametrize(
    "pasted, messages, chat",
    [
        (
            "one.services.ai.azure.com",
            "one.services.ai.azure.com/anthropic",
            "one.services.ai.azure.com/openai",
        ),
        (
            HOST + "api/projects/p",
            "one.services.ai.azure.com/anthropic",
            "one.services.ai.azure.com/openai",
        ),
        (
            "https://One.openai.azure.com/openai/deployments/d?api-version=1",
            "one.services.ai.azure.com/anthropic",
            "one.openai.azure.com/openai",
        ),
        (
            "https://gate.azure-api.net/ai/openai/v1/",
            "gate.azure-api.net/ai/anthropic",
            "gate.azure-api.net/ai/openai",
        ),
        (
            "https://gate.azure-api.net/ai/openai",
            "gate.azure-api.net/ai/anthropic",
            "gate.azure-api.net/ai/openai",
        ),
        ("http://localhost:8080/v1/chat/completions", "localhost:8080", "localhost:8080"),
    ],
)
def test_any_url_that_the_portal_shows(load, pasted, messages, chat):
    loaded = load(Foundry__Endpoint=pasted, Foundry__Deployment="d", Foundry__Auth="none")
    endpoint = loaded.models["d"][0].endpoint

    def address(vendor, path):
        return f"{endpoint.origin_for(vendor)}{endpoint.path_for('', vendor, path, 'd')}"

    assert address("anthropic", "messages") == f"{messages}/v1/messages"
    assert address("openai", "chat/completions") == f"{chat}/v1/chat/completions"
