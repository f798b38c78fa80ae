"""What Claude Code is told about each model."""

import json

import pytest

from afclaude_gateway.clients import claude_setup
from afclaude_gateway.config import loader
from afclaude_gateway.state.deployments import Deployments

MODELS = {
    "sonnet": {"Model": "claude-sonnet-5-6", "Api": "anthropic"},
    "fable": {"Model": "claude-fable-5-2", "Api": "anthropic"},
    "gpt": [{"Model": "gpt-5.6-sol", "Api": "openai"}, "of-unknown-window"],
    "mistral": {"Model": "Mistral-Large-3", "Api": "chat"},
    "tiny": {"ContextWindow": 32_000, "Api": "chat"},
    "unknown": {},
}


@pytest.fixture
def deployments(tmp_path):
    def load(**more):
        path = tmp_path / "config.json"
        path.write_text(json.dumps({"Endpoint": "a.openai.azure.com", "Models": MODELS, **more}))
        return Deployments(loader.load(str(path), {"AFClaude__Home": str(tmp_path)}))

    return load


def windows(deployments, first, *users):
    settings = claude_setup.model_settings(deployments, first, list(users))["modelSettings"]
    return {name: each["autoCompactWindow"] for name, each in settings.items()}


@pytest.mark.parametrize("first", ["sonnet", "gpt", "mistral"])
def test_each_model_has_its_own_window_whichever_comes_first(deployments, first):
    assert windows(deployments(), first) == {"gpt": 272_000, "mistral": 128_000, "tiny": 100_000}
    variables = claude_setup.model_variables(deployments(), first)
    assert variables.pop("ANTHROPIC_MODEL") == first
    assert variables.items() <= claude_setup.model_variables(deployments(), "fable").items()
    assert variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "1000000"


def test_a_session_that_begins_on_a_tiny_or_unknown_model_gets_its_window(deployments):
    variables = claude_setup.model_variables(deployments(), "tiny")
    assert variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "32000"
    assert windows(deployments(), "unknown")["unknown"] == 128_000


def test_the_user_can_ask_for_more_but_not_past_a_models_limit(deployments):
    in_afclaude = windows(deployments(AutoCompactWindow=800_000), "gpt")
    in_the_client = windows(deployments(), "gpt", {"autoCompactWindow": 800_000})
    assert in_afclaude == in_the_client
    assert (in_afclaude["gpt"], in_afclaude["mistral"]) == (800_000, 128_000)
    for_one = {"modelSettings": {"gpt": {"autoCompactWindow": "auto"}}}
    assert "gpt" not in windows(deployments(), "gpt", for_one)


@pytest.mark.parametrize(
    ("roles", "named"), [({}, ""), ({"Fable": "gpt"}, ""), ({"Fable": "fable"}, "fable")]
)
def test_only_fable_is_told_that_it_is_fable(deployments, roles, named):
    variables = claude_setup.model_variables(deployments(Roles=roles), "sonnet")
    assert variables["ANTHROPIC_DEFAULT_FABLE_MODEL"] == named


def test_a_model_that_has_a_stock_name_is_not_led_to_another_deployment(deployments):
    def overrides(models):
        return claude_setup.model_settings(deployments(Models=models), "sonnet", [])[
            "modelOverrides"
        ]

    assert overrides(MODELS)["claude-sonnet-5-6"] == "sonnet"
    assert "claude-sonnet-5-6" not in overrides(MODELS | {"claude-sonnet-5-6": MODELS["sonnet"]})
