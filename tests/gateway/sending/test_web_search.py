"""A web search for a model that has none, through a deployment that has one."""

import json

import pytest
from desk import Desk
from foundry import Search, Text, Turn

from afclaude_gateway.config import loader
from afclaude_gateway.sending import web_search
from afclaude_gateway.state.deployments import Deployments

SEARCH_TOOL = {"type": "web_search_20250305", "name": "web_search"}
EU = {"Sku": "DataZoneStandard", "Region": "swedencentral"}
GLOBAL = {"Sku": "GlobalStandard"}
CLAUDE = {"Model": "claude-sonnet-5-6"}
ELSEWHERE = {"Endpoint": "two.services.ai.azure.com"}


@pytest.mark.parametrize(
    "own, other, is_used",
    [
        (EU, EU | CLAUDE | ELSEWHERE, True),
        (EU, EU | ELSEWHERE, False),  # GPT's search goes to Bing
        (GLOBAL | {"Tenant": "a"}, {"Tenant": "b"} | ELSEWHERE, False),
        (GLOBAL | {"Model": "grok-4"}, CLAUDE | {"ModelVersion": "1"}, False),
        (EU, GLOBAL | CLAUDE, False),
        (EU, CLAUDE, False),
        (GLOBAL, ELSEWHERE, True),
        ({"Sku": "Standard"}, {"Sku": "Standard"} | CLAUDE, True),
        ({"Sku": "Standard"}, {"Sku": "Standard"} | CLAUDE | ELSEWHERE, False),
        ({}, {}, False),
        (GLOBAL, {"Api": "embeddings"}, False),
    ],
)
def test_a_search_stays_within_the_models_boundary(tmp_path, own, other, is_used):
    written = {"Endpoint": "one.services.ai.azure.com", "Models": {"own": own, "other": other}}
    (tmp_path / "config.json").write_text(json.dumps(written))
    settings = loader.load(None, {"AFClaude__Home": str(tmp_path)}, folders=[])
    substitutes = web_search.substitutes_for(
        settings.models["own"], settings, Deployments(settings)
    )
    assert substitutes == (settings.models["other"] if is_used else [])


def test_only_the_search_goes_to_the_other_deployment(lab, foundry):
    models = {"flint": GLOBAL, "cedar": GLOBAL}
    gateway = lab.serve(config={"Endpoint": foundry.url, "Models": models})
    query = foundry.script(Turn(Search("tides", "https://example.test/tides"), Text("At noon.")))
    found = gateway.ask(query, model="flint", tools=[SEARCH_TOOL])
    assert "https://example.test/tides" in json.dumps(found)
    assert [seen.deployment for seen in foundry.accepted(query)] == ["cedar"]

    gateway.ask("hi", model="flint")
    assert foundry.seen[-1].deployment == "flint"


@pytest.mark.parametrize("sku, warnings", [("DataZoneStandard", 1), ("GlobalStandard", 0)])
def test_the_user_is_told_once_that_a_search_leaves_the_boundary(sku, warnings, caplog):
    desk = Desk("responses", Foundry__Sku=sku, Foundry__Region="swedencentral")
    desk.ask("hi")
    assert "Bing" not in caplog.text
    desk.ask("tides", tools=[SEARCH_TOOL])
    desk.ask("winds", tools=[SEARCH_TOOL])
    assert caplog.text.count("Bing") == len(desk.dispatcher.notices.warnings) == warnings


def test_a_search_is_not_sent_to_a_substitute_once_output_has_begun(lab, foundry):
    gateway = lab.serve(
        config={"Endpoint": foundry.url, "Models": {"cedar": GLOBAL, "delta": GLOBAL}}
    )
    refusal = {"type": "invalid_request_error", "message": "There was an issue."}
    query = foundry.script(Turn(Text("At noon, and again at midnight."), fails=refusal))
    answer = gateway.post(query, model="cedar", tools=[SEARCH_TOOL], stream=True)
    assert b"At no" in answer.data
    assert {seen.deployment for seen in foundry.seen if query in seen.flat} == {"cedar"}


@pytest.mark.parametrize("kind", ["allowed_domains", "blocked_domains"])
def test_gpts_search_gets_the_list_of_domains(kind):
    seen = Desk("responses").ask("tides", tools=[SEARCH_TOOL | {kind: ["a.example"]}])
    assert seen.body["tools"][0]["filters"] == {kind: ["a.example"]}


def test_no_second_substitute_is_asked_once_the_first_has_begun(lab, foundry):
    models = dict.fromkeys(["flint", "cedar", "delta"], GLOBAL)
    gateway = lab.serve(config={"Endpoint": foundry.url, "Models": models})
    failure = {"type": "server_error", "message": "It broke."}
    query = foundry.script(Turn(Text("At noon, and again at midnight."), fails=failure))
    answer = gateway.post(query, model="flint", tools=[SEARCH_TOOL], stream=True)
    assert b"It broke" in answer.data
    assert [seen.deployment for seen in foundry.accepted(query)] == ["cedar"]
