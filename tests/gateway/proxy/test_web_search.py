"""A web search for a model that has none, through a deployment that has one."""

import json

import pytest
from foundry import Search, Text, Turn

from afclaude_gateway.config import loader
from afclaude_gateway.proxy import web_search
from afclaude_gateway.proxy.deployments import Deployments

SEARCH_TOOL = {"type": "web_search_20250305", "name": "web_search"}
EU = {"Sku": "DataZoneStandard", "Region": "swedencentral"}
GLOBAL = {"Sku": "GlobalStandard"}
ELSEWHERE = {"Endpoint": "two.services.ai.azure.com"}


@pytest.mark.parametrize(
    "own, other, is_used",
    [
        (EU, EU | ELSEWHERE, True),
        (EU, GLOBAL, False),
        (EU, {}, False),
        (GLOBAL, ELSEWHERE, True),
        ({"Sku": "Standard"}, {"Sku": "Standard"}, True),
        ({"Sku": "Standard"}, {"Sku": "Standard"} | ELSEWHERE, False),
        ({}, {}, False),
        (GLOBAL, {"Api": "embeddings"}, False),
    ],
)
def test_a_search_stays_within_the_models_boundary(tmp_path, own, other, is_used):
    written = {"Endpoint": "one.services.ai.azure.com", "Models": {"own": own, "other": other}}
    (tmp_path / "config.json").write_text(json.dumps(written))
    settings = loader.load(None, {"AFClaude__Home": str(tmp_path)}, search_project=False)
    substitutes = web_search.substitutes_for(settings.models["own"], Deployments(settings))
    assert substitutes == (settings.models["other"] if is_used else [])


def test_only_the_search_goes_to_the_other_deployment(lab, foundry):
    models = {"flint": EU, "cedar": EU}
    gateway = lab.serve(config={"Endpoint": foundry.url, "Models": models})
    query = foundry.script(Turn(Search("tides", "https://example.test/tides"), Text("At noon.")))
    found = gateway.ask(query, model="flint", tools=[SEARCH_TOOL])
    assert "https://example.test/tides" in json.dumps(found)
    assert [seen.deployment for seen in foundry.accepted(query)] == ["cedar"]

    gateway.ask("hi", model="flint")
    assert foundry.seen[-1].deployment == "flint"
