"""Where a conversation's content goes, with deployments in several places."""

import asyncio
import json

import pytest
from desk import Desk, messages, request
from foundry import Refusal
from wire import tool

from afclaude_gateway.state.job import ResponseSink
from afclaude_translation.errors import GatewayError

SESSION = {"x-claude-code-session-id": "one"}
SUBAGENT = SESSION | {"x-claude-code-agent-id": "explorer"}
EU = {"Sku": "DataZoneStandard", "Region": "swedencentral"}


def at(name, tenant="ours", **more):
    endpoint = f"https://{name}.services.ai.azure.com/"
    return {"Endpoint": endpoint, "Deployment": name, "Api": "anthropic", "Tenant": tenant} | more


def desk_with(home, **written):
    (home / "config.json").write_text(json.dumps(written))
    unset = {"Foundry__Endpoint": "", "Foundry__Deployment": ""}
    return Desk("messages", AFClaude__Home=str(home), **unset)


@pytest.mark.parametrize(
    "written, more, crosses",
    [
        ({"Version": 1}, {}, False),
        ({"Version": 1, "Discovered": {"Sku": "Standard"}}, {}, False),
        ({"Version": 1, "Discovered": {"Sku": "Standard"}}, {"Subscription": "s"}, False),
        ({"Version": 1, "Discovered": {"Tenant": "any"}}, {}, True),
        ({}, {}, True),
    ],
    ids=["first release", "both releases", "second release", "kept in setup", "by hand"],
)
def test_only_a_chain_that_the_user_chose_fails_over_to_another_tenant(
    tmp_path, written, more, crosses
):
    if seen := written.get("Discovered"):
        keys = [f"{name}.services.ai.azure.com {name}" for name in ("first", "second")]
        written = written | {"Discovered": dict.fromkeys(keys, seen)}
    chain = [at("first", **more), at("second", "theirs", **more)]
    desk = desk_with(tmp_path, Models={"main": chain}, **written)
    desk.refuse_when(lambda seen: seen.body["model"] == "first", Refusal(500, b"Down"))
    if crosses:
        assert desk.ask("hi").body["model"] == "second"
    else:
        with pytest.raises(GatewayError, match="Down"):
            desk.ask("hi")
        assert {seen.body["model"] for seen in desk.history} == {"first"}


@pytest.mark.parametrize(
    "chosen, serves",
    [(at("other", "theirs"), "other"), (at("other", **EU), "other"), (at("other"), "small")],
    ids=["another tenant", "a narrower boundary", "the same place"],
)
def test_a_sessions_side_work_stays_in_the_place_of_its_model(tmp_path, chosen, serves):
    anywhere = {"Sku": "GlobalStandard"}
    models = {"main": at("main", **anywhere), "small": at("small", **anywhere), "other": chosen}
    desk = desk_with(tmp_path, Models=models, Roles={"Default": "main", "Haiku": "small"})
    turn = {"system": f"Working directory: {tmp_path}", "tools": [tool()]}

    def served(model, headers, **fields):
        return desk.ask("hi", model=model, headers=headers, **fields).body["model"]

    assert served("other", SESSION, **turn) == "other"
    assert served("small", SESSION) == serves
    assert served("small", SUBAGENT, **turn) == serves
    assert served("claude-haiku-9", SUBAGENT, **turn) == serves


def test_a_conversations_search_does_not_go_to_bing_from_a_data_zone(tmp_path):
    place = {f"Foundry__{name}": value for name, value in EU.items()}
    desk = Desk("responses", AFClaude__Home=str(tmp_path), **place)
    search = {"type": "web_search_20250305", "name": "web_search"}
    with pytest.raises(GatewayError, match="Bing"):
        desk.ask("tides", tools=[search], headers=SESSION)
    assert not any("tides" in seen.flat for seen in desk.history)
    desk.ask("a script's own wish", tools=[search])
    assert "Bing" in desk.dispatcher.notices.warnings[-1]


@pytest.mark.parametrize(
    "place, is_live, is_offered",
    [
        (EU, False, False),
        (EU, True, True),
        ({"Sku": "GlobalStandard"}, False, True),
        (EU | {"Boundary": "eu"}, True, False),
    ],
)
def test_codex_is_left_its_search_only_where_bing_may_be_used(place, is_live, is_offered):
    desk = Desk("responses", **{f"Foundry__{name}": value for name, value in place.items()})
    tools = [{"type": "web_search", "external_web_access": is_live}]
    headers = {"originator": "codex_exec", "user-agent": "codex_exec/1", "session-id": "one"}
    seen = desk.deliver(request("responses", {"input": "hi", "tools": tools}, headers))
    assert ("web_search" in seen.flat) == is_offered


@pytest.mark.parametrize("written, serves", [({"Version": 1}, "main"), ({}, "small")])
def test_only_a_role_that_the_user_chose_works_in_another_tenant(tmp_path, written, serves):
    models = {"main": [at("main")], "small": [at("small", "theirs")]}
    desk = desk_with(
        tmp_path, Models=models, Roles={"Default": "main", "Haiku": "small"}, **written
    )
    assert desk.ask("hi", model="claude-haiku-9").body["model"] == serves


def test_a_resource_that_only_a_project_names_gets_nothing_whoever_asks():
    desk = Desk("messages")
    unlisted = desk.dispatcher.settings.targets[0]._replace(is_unlisted=True)
    asked = request("messages", messages("hi"))
    with pytest.raises(GatewayError, match="only a project's file"):
        asyncio.run(desk.dispatcher.serve(asked, ResponseSink(), only=unlisted))
    assert desk.history == []
