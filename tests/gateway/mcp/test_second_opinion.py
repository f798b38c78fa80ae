"""Who answers a question that names no model."""

import asyncio
import json

import pytest

from afclaude_gateway.config import loader
from afclaude_gateway.mcp import answers, second_opinion
from afclaude_gateway.mcp.definition import Question
from afclaude_gateway.proxy.dispatcher import Dispatcher
from afclaude_gateway.sessions import session_files
from afclaude_gateway.sessions.whereabouts import Whereabouts
from afclaude_translation.errors import GatewayError

HERE = {
    "Endpoint": "one.services.ai.azure.com",
    "Tenant": "home",
    "Sku": "DataZoneStandard",
    "Region": "swedencentral",
}
SONNET = HERE | {"Deployment": "a", "Model": "claude-sonnet-5-6"}
OPUS = HERE | {"Deployment": "b", "Model": "claude-opus-5-6"}
GPT = HERE | {"Deployment": "c", "Model": "gpt-5.6-sol"}
MINI = HERE | {"Deployment": "d", "Model": "gpt-5-mini"}
ANYWHERE = GPT | {"Deployment": "e", "Sku": "GlobalStandard"}


@pytest.fixture
def dispatcher_with(tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_MODEL", raising=False)
    monkeypatch.setenv("AFClaude__Home", str(tmp_path))

    def build(**models):
        path = tmp_path / "config.json"
        path.write_text(json.dumps({"Models": models, "Roles": {"Default": "main"}}))
        settings = loader.load(str(path), {"AFClaude__Home": str(tmp_path)})
        return Dispatcher(settings, client=object())  # nothing is sent

    return build


@pytest.mark.parametrize(
    ("client", "main", "other", "chosen"),
    [
        ("claude-code", SONNET, GPT, "other"),
        ("claude-ai", SONNET, GPT, "other"),
        ("codex-mcp-client", GPT, SONNET, "other"),
        ("codex-mcp-client", SONNET, GPT, "main"),
        ("claude-code", GPT, SONNET, "main"),
        ("an editor", SONNET, GPT, "main"),
        ("claude-code", SONNET, OPUS, "main"),
        ("claude-code", SONNET, ANYWHERE, "main"),
        ("claude-code", SONNET, [GPT, ANYWHERE], "main"),
        ("claude-code", SONNET, GPT | {"Endpoint": "b.openai.azure.com", "Tenant": "b"}, "main"),
        ("claude-code", SONNET, {"Endpoint": HERE["Endpoint"], "Model": "gpt-5"}, "main"),
        ("claude-code", SONNET, GPT | {"Model": "model-router"}, "main"),
        ("claude-code", SONNET, GPT | {"Model": "embed-v-4-0", "Api": "embeddings"}, "main"),
    ],
)
def test_another_family_answers_only_in_the_same_place(
    dispatcher_with, client, main, other, chosen
):
    deployments = dispatcher_with(main=main, other=other).deployments
    assert second_opinion.models_for(client, deployments)[0] == chosen


def test_claude_code_that_was_launched_on_gpt_gets_claudes_opinion(dispatcher_with, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_MODEL", "main")
    deployments = dispatcher_with(main=GPT, other=SONNET).deployments
    assert second_opinion.models_for("claude-code", deployments)[0] == "other"


@pytest.mark.parametrize(("denied", "answered_by"), [("", "best"), ("best", "main")])
def test_the_best_one_answers_unless_the_user_may_not_call_it(
    dispatcher_with, monkeypatch, denied, answered_by
):
    async def ask_model(dispatcher, model, question, messages):
        if model == denied:
            return GatewayError("No role.").for_every_request()
        return answers._Reply("An opinion.", model, model)

    monkeypatch.setattr(answers, "_ask_model", ask_model)
    dispatcher = dispatcher_with(main=SONNET, small=MINI, best=GPT)
    question = Question("Is it right?", (), (), "", "", "")
    result = asyncio.run(answers.answer(dispatcher, answers.Threads(), question, "claude-code"))
    assert result["structuredContent"]["model"] == answered_by


def test_a_question_stays_in_the_place_of_its_conversation_or_its_thread(dispatcher_with, tmp_path):
    deployments = dispatcher_with(main=ANYWHERE, eu=GPT, claude=SONNET).deployments
    record = session_files.empty_record()
    record["current"] = Whereabouts.of(deployments.settings, "eu").to_record()
    session_files.write(tmp_path, "one", record)
    assert second_opinion.models_for("codex", deployments, "one") == ["claude", "eu"]
    assert second_opinion.models_for("an editor", deployments, of_thread="eu") == ["eu"]
    assert second_opinion.models_for("an editor", deployments, "two") == ["main"]
