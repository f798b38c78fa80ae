"""The model catalogue for Codex."""

import json
import os

from lab import wait_for

from afclaude_gateway.config import loader
from afclaude_gateway.server import codex_catalog
from afclaude_gateway.state.deployments import Deployments

MODELS = {
    "sonnet": {"Deployment": "amber", "Model": "claude-sonnet-5-5"},
    "old": {"Deployment": "ember", "Model": "gpt-4o"},
    "gpt": {"Deployment": "cedar", "Model": "gpt-5.6-sol"},
    "vectors": {"Deployment": "grove", "Api": "embeddings"},
}
BUILT_IN = [
    {
        "slug": "gpt-5.6-sol",
        "base_instructions": "Words for special tools.",
        "tool_mode": "code_mode_only",
        "context_window": 272_000,
        "upgrade": {"model": "gpt-9"},
    },
    {"slug": "gpt-5.5", "base_instructions": "Words for plain tools."},
]
REQUIRED = """
    slug display_name visibility priority supported_in_api supported_reasoning_levels shell_type
    support_verbosity truncation_policy experimental_supported_tools base_instructions
""".split()
CATALOG_PATH = "/v1/models?client_version=1.0"


def entries(built_in):
    environment = {
        "Foundry__Endpoint": "https://desk.test",
        "Foundry__Models": json.dumps(MODELS),
        "Foundry__Roles__Default": "gpt",
        "AFClaude__Home": os.path.join(os.devnull, "home"),
    }
    deployments = Deployments(loader.load(None, environment))
    return {entry["slug"]: entry for entry in codex_catalog.entries_for(deployments, built_in)}


def test_the_picker_has_our_chat_models_and_the_default_first():
    listed = [entry for entry in entries(BUILT_IN).values() if entry["visibility"] == "list"]
    listed.sort(key=lambda entry: entry["priority"])
    assert [entry["slug"] for entry in listed] == ["gpt", "sonnet", "old"]


def test_each_model_has_its_true_window_and_reasoning_levels():
    found = entries(BUILT_IN)
    windows = [found[name]["context_window"] for name in ("sonnet", "old", "gpt")]
    assert windows == [1_000_000, 128_000, 272_000]  # above that, GPT costs double
    assert found["gpt"]["max_context_window"] == 922_000
    assert "high" in [level["effort"] for level in found["sonnet"]["supported_reasoning_levels"]]
    assert found["old"]["supported_reasoning_levels"] == []
    assert found["old"]["default_reasoning_level"] is None


def test_instructions_come_from_codex_and_suit_the_tools():
    found = entries(BUILT_IN)
    assert found["gpt"]["base_instructions"] == "Words for special tools."
    assert found["gpt"]["upgrade"] is None
    assert found["sonnet"]["base_instructions"] == "Words for plain tools."
    assert found["sonnet"]["apply_patch_tool_type"] == "freeform"


def test_without_codex_every_entry_is_complete_with_instructions_of_our_own():
    for entry in entries([]).values():
        assert entry.keys() >= set(REQUIRED)
        assert "apply_patch" in entry["base_instructions"]


def test_codex_is_asked_once_only_for_codex_and_without_our_secrets(lab):
    calls = lab.folder / "calls"
    note_call = f"print(dict(os.environ), file=open({str(calls)!r}, 'a'))"
    lab.stand_in("codex", f"{note_call}\nprint(json.dumps({{'models': {BUILT_IN}}}))")
    gateway = lab.serve("amber", AFClaude__Http__Token="local-secret")
    key = {"api-key": "local-secret"}
    assert "models" not in gateway.call("/v1/models", headers=key).json
    assert not calls.exists()

    def first_entry():
        return gateway.call(CATALOG_PATH, headers=key).json["models"][0]

    # On a busy machine the list may be given before Codex or the deployment has answered.
    wait_for(lambda: first_entry()["base_instructions"] == "Words for plain tools.")
    wait_for(lambda: first_entry()["context_window"] == 1_000_000)
    recorded = calls.read_text()
    first_entry()
    assert calls.read_text() == recorded
    assert "local-secret" not in recorded


def test_a_broken_codex_does_not_break_the_list(lab):
    lab.stand_in("codex", "print('no such command'); sys.exit(2)")
    (entry,) = lab.serve("amber").call(CATALOG_PATH).json["models"]
    assert "apply_patch" in entry["base_instructions"]
