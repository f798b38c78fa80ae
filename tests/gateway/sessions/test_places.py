"""Where a conversation's content goes, with deployments in several places."""

import json

import pytest
from desk import Desk
from foundry import Refusal
from wire import tool

from afclaude_gateway.sessions import session_files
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
    assert served("small", {"x-claude-code-session-id": "two"}) == "small"
    assert served("main", SESSION, **turn) == "main"
    assert served("small", SESSION) == "small"


def test_the_status_line_says_that_a_search_leaves_the_boundary(tmp_path):
    place = {f"Foundry__{name}": value for name, value in EU.items()}
    desk = Desk("responses", AFClaude__Home=str(tmp_path), **place)
    search = {"type": "web_search_20250305", "name": "web_search"}
    desk.ask("tides", tools=[search], headers=SESSION)
    assert "Bing" in session_files.read(tmp_path, "one")["warning"]
