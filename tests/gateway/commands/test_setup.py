"""afclaude setup and afclaude models."""

import json
import os
import re

import pytest
from foundry import Deployment, Text, Turn
from foundry.model import OTHER_TENANT, TENANT
from foundry.server import front_door
from lab import posix_only, said

from afclaude_gateway.config import loader

GPT = {"work": Deployment("gpt-5.6-sol", "OpenAI", ("responses",))}


def saved(lab):
    return json.loads((lab.data / "config.json").read_text())


def at_a_terminal(lab, arguments, keys, code=0, **variables):
    """Types each answer once its question is on the screen. A function gives one then."""
    import pty

    ours, theirs = pty.openpty()
    command = [*lab.command, *arguments]
    env = lab.env(**lab.azure(), **variables)
    process = lab.start(command, env, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen = b""
    for question, answer in keys:
        asked_from = len(screen)
        while question not in screen[asked_from:]:
            screen += os.read(ours, 4096)
        os.write(ours, answer() if callable(answer) else answer)
    assert process.wait(60) == code
    os.close(ours)
    return screen.decode()


def test_setup_names_models_proposes_roles_and_lists_fallbacks(lab, foundry):
    foundry.inventory.add("east", GPT | {"pictures": Deployment("gpt-image-1", "OpenAI", ())})
    said(lab.run("setup", "--yes", **lab.azure()))
    config = saved(lab)
    assert config["Roles"] == {"Default": "amber", "Sonnet": "amber", "Haiku": "basalt"}
    assert list(config["Models"]) == list(foundry.deployments)
    chain = config["Models"]["cedar"]
    assert [target["Deployment"] for target in chain] == ["cedar", "work"]
    assert [target["Tenant"] for target in chain] == [TENANT, TENANT]

    rows = {row["name"]: row for row in json.loads(lab.run("models", "--json").stdout)}
    assert rows["delta"]["model"] == "gpt-5.3-codex"
    assert rows["delta"]["window"] == 272000
    assert rows["amber"]["route"] == "messages"
    assert rows["cedar"]["boundary"] == "anywhere"
    table = lab.run("models").stdout
    assert max(len(line) for line in table.splitlines()) <= 80


def test_discovery_is_concurrent_and_outlives_a_forbidden_subscription_and_an_expired_tenant(
    lab, foundry
):
    inventory = foundry.inventory
    inventory.delay = 0.5
    for number in range(30):
        deployments = {f"d{number}": Deployment(f"m{number}", "OpenAI", ())}
        inventory.add(f"r{number}", deployments, f"sub-{number:02}")
    inventory.add("abroad", GPT, "sub-xx", OTHER_TENANT)
    inventory.forbidden.add("sub-07")
    lab.az.set(expired=[OTHER_TENANT])
    told = said(lab.run("setup", "--yes", **lab.azure()))
    assert "(sub-07) was skipped" in told
    assert f'az login --tenant "{OTHER_TENANT}"' in told
    assert len(saved(lab)["Models"]) == 7 + 29  # the standard ones, and the new ones but for d7
    assert len(lab.az.token_calls) == 3  # for each tenant's list, and to try the default
    assert inventory.most_at_once > 1


def test_setup_keeps_the_users_own_settings(lab):
    azure = lab.azure()
    said(lab.run("setup", "--yes", **azure))
    config = saved(lab) | {"AFClaude": {"Launch": {"Port": 4000}}}
    config["Models"]["cedar"][0]["Price"] = {"Input": 2}
    config["Models"]["local"] = [{"Endpoint": "http://localhost:8080/v1", "Auth": "none"}]
    (lab.data / "config.json").write_text(json.dumps(config))
    said(lab.run("setup", "--yes", **azure))
    assert saved(lab) == config


def test_setup_again_loses_no_fallback_no_name_and_no_tenant_that_it_cannot_see(lab, foundry):
    foundry.inventory.add("abroad", GPT, "sub-xx", OTHER_TENANT)
    azure = lab.azure()
    said(lab.run("setup", "--yes", **azure))
    config = saved(lab)
    local = {"Endpoint": "http://localhost:8080/v1", "Auth": "none", "Deployment": "llama"}
    config["Models"]["flint"].append(local)
    config["Models"]["small"] = config["Models"]["ember"]
    config["Roles"]["Haiku"] = "small"
    (lab.data / "config.json").write_text(json.dumps(config))

    lab.az.set(expired=[OTHER_TENANT])
    listed = foundry.inventory.lists[f"{foundry.inventory.resource_id}/deployments"]
    listed.pop()  # grove is deleted in Azure, so it alone may go
    del config["Models"]["grove"]
    del config["Discovered"]["sim.services.ai.azure.com grove"]
    said(lab.run("setup", "--yes", **azure))
    assert saved(lab) == config


@pytest.mark.parametrize("name", ["mine.json", "appsettings.json"])
def test_setup_keeps_the_keys_of_another_host_from_the_new_targets(lab, name):
    gate = {
        "Endpoint": "https://gate.example/ai",
        "Deployment": "old",
        "Scope": "api://gate",
        "Headers": {"key": "secret"},
    }
    is_shared = name == "appsettings.json"
    document = {"Logging": {}, "foundry": gate} if is_shared else gate
    path = lab.folder / name
    path.write_text(json.dumps(document))
    said(lab.run("--config", str(path), "setup", "--yes", **lab.azure()))
    models = loader.load(str(path), {}).models
    assert models["old"][0].headers == {"key": "secret"}
    assert models["amber"][0].headers == {}
    assert models["amber"][0].sign_in.scope == ""
    has_logging = "Logging" in path.read_text()
    assert has_logging == is_shared


@posix_only
def test_the_first_launch_needs_only_the_enter_key(lab, foundry):
    foundry.inventory.add("east", GPT | {"evil\x1b[2J": GPT["work"]})
    lab.stand_in("claude", "print('running', os.environ['ANTHROPIC_MODEL'])")
    keys = [(b"[all]", b"99\n"), (b"[all]", b"\n"), (b"Turn it on?", b"\n")]
    keys.append((b"running amber", b""))
    screen = at_a_terminal(lab, ["launch"], keys)
    assert "must be numbers from 1 to 8" in screen
    assert "\x1b" not in screen
    assert saved(lab)["KeepCache"] == "claude"


@posix_only
def test_the_picker_shows_each_deployment_on_one_line_and_saves_only_after_a_yes(lab, foundry):
    name = "gpt-for-the-research-team"
    skus = {name: "DataZoneProvisionedManaged"}
    foundry.inventory.add("paris", {name: GPT["work"]}, location="francecentral", skus=skus)
    keys = [(b"[all]", b"-1\n"), (b"Turn it on?", b"n\n"), (b"Saved", b"")]
    screen = at_a_terminal(lab, ["setup"], keys)
    assert "paris (francecentral, Team 33)" in screen
    assert "DataZoneProvisionedManaged, data processed: EU data zone" in screen
    assert re.search(rf"8 +{name} +gpt-5.6-sol +1.0M +20\d\d-", screen)
    before = saved(lab)
    assert "amber" not in before["Models"] and before["KeepCache"] == "false"

    keys = [(b"[those marked *]", b"all\n"), (b"Save?", b"n\n"), (b"Nothing was saved", b"")]
    assert "Add the model amber" in at_a_terminal(lab, ["setup"], keys, code=1)
    assert saved(lab) == before


@posix_only
def test_a_user_who_may_not_list_can_type_and_a_mistake_is_not_saved(lab, foundry):
    foundry.inventory.forbidden.update(foundry.inventory.subscriptions)
    endpoint = (b"Endpoint:", b"sim.openai.azure.com\n")
    tenant = (b"Tenant", b"\n")
    keys = [endpoint, (b"Deployment:", b"cedra\n"), tenant, (b"Save it anyway?", b"\n")]
    keys += [endpoint, (b"Deployment:", b"cedar\n"), tenant, (b"Saved", b"")]
    assert "no deployment 'cedra'" in " ".join(at_a_terminal(lab, ["setup"], keys).split())
    target = {"Endpoint": "https://sim.openai.azure.com", "Deployment": "cedar"}
    assert saved(lab)["Models"] == {"cedar": [target | {"Model": "gpt-5.6-sol"}]}


@posix_only
@pytest.mark.parametrize("variables", [{"Foundry__Auth": "key"}, {"AFClaude__AzPath": "/absent"}])
def test_a_user_with_only_a_key_can_type_it_unseen(lab, foundry, variables):
    foundry.api_key = "0123456789abcdef-key"
    keys = [
        (b"Endpoint:", b"sim.openai.azure.com\n"),
        (b"Deployment:", b"cedar\n"),
        (b"(not shown):", f"{foundry.api_key}\n".encode()),
        (b"Saved", b""),
    ]
    assert foundry.api_key not in at_a_terminal(lab, ["setup"], keys, **variables)
    assert saved(lab)["Models"]["cedar"][0]["ApiKey"] == foundry.api_key
    assert lab.az.token_calls == []


def test_with_nothing_deployed_the_command_is_printed_and_not_run(lab, foundry):
    foundry.inventory.lists[f"{foundry.inventory.resource_id}/deployments"].clear()
    told = said(lab.run("setup", "--yes", **lab.azure()), 1)
    assert "az cognitiveservices account deployment create" in told
    assert "--resource-group ai --name sim" in told
    assert "cognitiveservices" not in (lab.bin / "az.calls").read_text()
    assert not (lab.data / "config.json").exists()


def test_what_saving_drops_is_named_and_kept_in_the_backup(lab):
    text = '{"Endpoint": "unused.openai.azure.com"}  // a note'
    lab.data.mkdir()
    (lab.data / "config.json").write_text(text)
    assert "Drop Endpoint." in said(lab.run("setup", "--yes", **lab.azure()))
    assert "// a note" in (lab.data / "config.json").read_text()
    assert (lab.data / "config.json.bak").read_text() == text


@pytest.mark.parametrize(
    "command", [["launch"], ["--http"], ["exec", "claude"], ["setup"], ["models"]], ids=str
)
def test_without_a_terminal_the_other_ways_are_named(lab, command):
    lab.stand_in("claude", "")
    told = said(lab.run(*command), 1)
    assert "setup --yes" in told
    assert "Foundry__Endpoint" in told


def test_after_a_revoked_sign_in_the_advice_is_to_sign_in_and_not_to_create(
    lab, foundry, monkeypatch
):
    error = {"code": "InvalidAuthenticationToken", "message": "A challenge."}
    monkeypatch.setattr(foundry.inventory, "page", lambda *_: (401, {"error": error}))
    told = said(lab.run("setup", "--yes", **lab.azure()), 1)
    assert "az logout az login" in told
    assert "create" not in told


def test_a_missing_subdomain_gets_its_command(lab, foundry):
    (_, account), _ = foundry.inventory.lists.values()
    account["properties"]["endpoint"] = "https://eastus.api.cognitive.microsoft.com/"
    told = said(lab.run("setup", "--yes", **lab.azure()), 1)
    assert "--resource-group ai --name sim --custom-domain" in told


def test_a_chain_across_tenants_from_the_first_release_is_named_and_split(lab, foundry):
    foundry.inventory.add("abroad", GPT, "sub-xx", OTHER_TENANT)
    chain = [
        {"Endpoint": f"https://{name}.cognitiveservices.azure.com/", "Deployment": deployment}
        | {"Model": "gpt-5.6-sol", "Api": "openai", "Tenant": tenant}
        for name, deployment, tenant in [("sim", "cedar", TENANT), ("abroad", "work", OTHER_TENANT)]
    ]
    lab.data.mkdir()
    written = {"Version": 1, "Models": {"cedar": chain, "work": chain[::-1]}}
    (lab.data / "config.json").write_text(json.dumps(written))
    azure = lab.azure()
    checks = json.loads(lab.run("doctor", "--json", **azure).stdout)
    warnings = [check for check in checks if "in another tenant" in check["detail"]]
    assert [check["fix"].endswith(" setup") for check in warnings] == [True, True]

    output = said(lab.run("setup", "--yes", **azure))
    assert "Move work on abroad, in another tenant, from cedar to work." in output
    assert "The deployments are in 2 tenants" in output
    models = saved(lab)["Models"]
    assert [len(models[name]) for name in models if name.startswith(("cedar", "work"))] == [1, 1]


def test_only_new_settings_of_the_users_own_get_the_kept_cache_unasked(lab):
    azure = lab.azure()
    assert "config set KeepCache false" in said(lab.run("setup", "--yes", **azure))
    assert saved(lab)["KeepCache"] == "claude"
    said(lab.run("config", "unset", "KeepCache"))
    assert "KeepCache" not in said(lab.run("setup", "--yes", **azure)) + str(saved(lab))
    said(lab.run("--config", "afclaude.config.json", "setup", "--yes", **azure))
    said(lab.run("models"))  # which finds that file, and would refuse the setting there


@posix_only
def test_an_edit_that_is_made_while_setup_asks_is_kept(lab):
    def edit_then_answer():
        said(lab.run("config", "set", "Budget.DailyUsd", "7"))
        said(lab.run("config", "set", "KeepCache", "true"))
        return b"\n"

    keys = [(b"[all]", b"\n"), (b"Turn it on?", edit_then_answer), (b"Saved", b"")]
    at_a_terminal(lab, ["setup"], keys)
    config = saved(lab)
    assert (config["AFClaude"], config["KeepCache"]) == ({"Budget": {"DailyUsd": 7}}, True)
    assert config["Roles"]["Default"] == "amber"


def test_the_roles_go_to_models_that_answer_and_a_busy_one_counts(lab, foundry):
    no_role = front_door(401, "PermissionDenied", "Principal does not have access to API.")
    refusals = {"amber": no_role, "basalt": no_role, "cedar": front_door(503, "Busy", "Later.")}
    foundry.scripts[""] = [lambda seen: refusals.get(seen.deployment, Turn(Text("OK")))]
    told = said(lab.run("setup", "--yes", **lab.azure()))
    assert "No answer from amber, basalt. You are signed in, but have no data-plane role" in told
    assert saved(lab)["Roles"]["Default"] == "cedar"
    assert not {"amber", "basalt"} & set(saved(lab)["Roles"].values())


@pytest.mark.parametrize("whose", ["user", "folder"])
def test_with_a_boundary_nothing_is_sent_outside_it(lab, foundry, whose):
    def set_boundary(name):
        named = ["--config", "afclaude.config.json"] if whose == "folder" else []
        said(lab.run(*named, "config", "set", "Boundary", name))

    ember = {"ember": foundry.deployments["ember"]}
    foundry.inventory.add("paris", ember, location="francecentral", skus={"ember": "Standard"})
    set_boundary("us")
    told = said(lab.run("setup", "--yes", **lab.azure()), 1)
    assert "Boundary (US data zone). You need a DataZoneStandard or Standard deployment" in told
    assert foundry.seen == []

    (lab.data / "config.json").unlink()
    set_boundary("eu")
    told = said(lab.run("setup", "--yes", **lab.azure()))
    assert re.search(r"cedar 1 anywhere \(outside the Boundary\)", told)
    assert {seen.deployment for seen in foundry.seen} == {"ember"}
    assert (saved(lab)["Roles"]["Default"] == "amber") == (whose == "folder")


@posix_only
def test_a_typed_target_outside_the_boundary_is_not_tried(lab, foundry):
    def typed(sku):
        keys = [(b"Endpoint:", b"sim.openai.azure.com\n"), (b"Deployment:", b"cedar\n")]
        return [*keys, (b"type,", sku), (b"Region", b"Sweden Central\n"), (b"Tenant", b"\n")]

    def decline():
        assert foundry.seen == []
        return b"\n"

    said(lab.run("config", "set", "Boundary", "eu"))
    keys = [(b"[all]", b"0\n"), *typed(b"Global Standard\n"), (b"anyway?", decline)]
    screen = at_a_terminal(lab, ["setup"], [*keys, *typed(b"Standard\n"), (b"Saved", b"")])
    assert "anywhere (outside the Boundary)" in screen
    assert saved(lab)["Models"]["cedar"][0]["Model"] == "gpt-5.6-sol"
