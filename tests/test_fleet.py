"""setup, models, doctor and usage."""

import base64
import json
import os
import re
import zlib

import pytest
from foundry import Call, Deployment, Text, Thought, Turn
from foundry.model import OTHER_TENANT, TENANT
from foundry.server import front_door
from lab import posix_only, said, wait_for

from afclaude_gateway import settings

GPT = {"work": Deployment("gpt-5.6-sol", "OpenAI", ("responses",))}


def saved(lab):
    return json.loads((lab.data / "config.json").read_text())


def at_a_terminal(lab, arguments, keys):
    """Types each answer once its question is on the screen."""
    import pty

    ours, theirs = pty.openpty()
    process = lab.start([*lab.command, *arguments], lab.env(**lab.azure()), stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen = b""
    for question, answer in keys:
        asked_from = len(screen)
        while question not in screen[asked_from:]:
            screen += os.read(ours, 4096)
        os.write(ours, answer)
    assert process.wait(60) == 0
    os.close(ours)
    return screen.decode()


def test_setup_names_models_proposes_roles_and_chains_twins(lab, foundry):
    foundry.inventory.add("east", GPT | {"pictures": Deployment("gpt-image-1", "OpenAI", ())})
    said(lab.run("setup", "--yes", **lab.azure()))
    config = saved(lab)
    assert config["Roles"] == {"Default": "amber", "Sonnet": "amber", "Haiku": "basalt"}
    assert list(config["Models"]) == [*foundry.deployments, "work"]
    assert [(each["Deployment"], each["Tenant"]) for each in config["Models"]["cedar"]] == [("cedar", TENANT), ("work", TENANT)]
    rows = {row["name"]: row for row in json.loads(lab.run("models", "--json").stdout)}
    assert (rows["delta"]["model"], rows["delta"]["window"], rows["amber"]["route"]) == ("gpt-5.3-codex", 272000, "messages")
    assert max(map(len, lab.run("models").stdout.splitlines())) <= 80


def test_discovery_is_concurrent_and_outlives_a_forbidden_subscription_and_an_expired_tenant(lab, foundry):
    inventory, foundry.inventory.delay = foundry.inventory, 0.5
    for number in range(30):
        inventory.add(f"r{number}", {f"d{number}": Deployment(f"m{number}", "OpenAI", ())}, f"sub-{number:02}")
    inventory.add("abroad", GPT, "sub-xx", OTHER_TENANT)
    inventory.forbidden.add("sub-07")
    lab.az.set(expired=[OTHER_TENANT])
    told = said(lab.run("setup", "--yes", **lab.azure()))
    assert "(sub-07) was skipped" in told and f'az login --tenant "{OTHER_TENANT}"' in told
    assert len(saved(lab)["Models"]) == 7 + 29 and len(lab.az.token_calls) == 2 and inventory.most_at_once > 1


def test_setup_keeps_the_users_own_settings(lab):
    azure = lab.azure()
    said(lab.run("setup", "--yes", **azure))
    config = saved(lab) | {"AFClaude": {"Launch": {"Port": 4000}}}
    config["Models"]["cedar"][0]["Price"] = {"Input": 2}
    config["Models"]["local"] = [{"Endpoint": "http://localhost:8080/v1", "Auth": "none"}]
    (lab.data / "config.json").write_text(json.dumps(config))
    said(lab.run("setup", "--yes", **azure))
    config["Models"]["local"][0]["Deployment"] = "local"
    assert saved(lab) == config


def test_setup_again_loses_no_fallback_no_name_and_no_tenant_that_it_cannot_see(lab, foundry):
    foundry.inventory.add("abroad", GPT, "sub-xx", OTHER_TENANT)
    azure = lab.azure()
    said(lab.run("setup", "--yes", **azure))
    config = saved(lab)
    config["Models"]["flint"].append({"Endpoint": "http://localhost:8080/v1", "Auth": "none", "Deployment": "llama"})
    config["Models"]["small"], config["Roles"]["Haiku"] = config["Models"]["ember"], "small"
    (lab.data / "config.json").write_text(json.dumps(config))
    lab.az.set(expired=[OTHER_TENANT])
    del foundry.inventory.lists[f"{foundry.inventory.resource_id}/deployments"][-1], config["Models"]["grove"]
    said(lab.run("setup", "--yes", **azure))
    assert saved(lab) == config


@pytest.mark.parametrize("name", ["mine.json", "appsettings.json"])
def test_setup_keeps_the_keys_of_another_host_from_the_new_targets(lab, name):
    gate = {"Endpoint": "https://gate.example/ai", "Deployment": "old", "Scope": "api://gate", "Headers": {"key": "secret"}}
    (lab.folder / name).write_text(json.dumps({"Logging": {}, "foundry": gate} if name.startswith("app") else gate))
    said(lab.run("--config", str(lab.folder / name), "setup", "--yes", **lab.azure()))
    models = settings.load(str(lab.folder / name), {}).models
    assert (models["old"][0].headers, models["amber"][0].headers, models["amber"][0].sign_in.scope) == ({"key": "secret"}, {}, "")
    assert ("Logging" in (lab.folder / name).read_text()) == name.startswith("app")


@posix_only
def test_the_first_launch_takes_the_enter_key(lab, foundry):
    foundry.inventory.add("east", GPT | {"evil\x1b[2J": GPT["work"]})
    lab.stand_in("claude", "print('running', os.environ['ANTHROPIC_MODEL'])")
    screen = at_a_terminal(lab, ["launch"], [(b"[all]", b"9\n"), (b"[all]", b"\n"), (b"running amber", b"")])
    assert "must be numbers from 1 to 2" in screen and "\x1b" not in screen


@posix_only
def test_a_user_who_may_not_list_can_type(lab, foundry):
    foundry.inventory.forbidden.update(foundry.inventory.subscriptions)
    keys = [(b"Endpoint:", b"sim.openai.azure.com\n"), (b"Deployment:", b"cedar\n"), (b"Tenant", b"\n"), (b"Saved", b"")]
    at_a_terminal(lab, ["setup"], keys)
    assert saved(lab)["Models"] == {"cedar": [{"Endpoint": "https://sim.openai.azure.com", "Deployment": "cedar"}]}


@pytest.mark.parametrize("command", [["launch"], ["--http"], ["exec", "claude"], ["setup"], ["models"]], ids=str)
def test_without_a_terminal_the_other_ways_are_named(lab, command):
    lab.stand_in("claude", "")
    told = said(lab.run(*command), 1)
    assert "setup --yes" in told and "Foundry__Endpoint" in told


def test_doctor_walks_the_chain_and_gives_the_command_for_a_missing_role(lab, foundry):
    lab.stand_in("claude", "")
    env = lab.azure() | {"Foundry__Endpoint": "sim.services.ai.azure.com", "Foundry__Deployment": "cedar"}
    healthy = lab.run("doctor", "--json", **env)
    said(healthy)
    links = ["settings", "az", "sign-in", "tenant", "proxy", "DNS", "TLS", "deployment cedar", "claude", "Claude Code's settings"]
    assert [check["check"] for check in json.loads(healthy.stdout)] == links
    foundry.denial = front_door(401, "PermissionDenied", "Principal does not have access to API/Operation.")
    command = 'az role assignment create --assignee 44444444-4444-4444-8444-444444444444 --role "Cognitive Services User"'
    assert f'{command} --scope "{foundry.inventory.resource_id}"' in said(lab.run("doctor", **env), 1)


def able_model(seen):
    if seen.images:
        png = base64.b64decode(seen.images[0]["image_url"].partition(",")[2])
        pixel = zlib.decompress(png[41:-16])[1:4]
        return Turn(Text("yellow" if pixel[0] and pixel[1] else ["red", "green", "blue"][pixel.index(max(pixel))]))
    key = re.search(r"key (k\w+)", seen.flat)[1]
    return Turn(Text(seen.results[0])) if seen.results else Turn(Thought("hmm"), Call("lookup", {"key": key}))


@pytest.mark.parametrize(
    "model, passes", [(able_model, True), (Turn(Text("The value is v123.")), False)], ids=["able", "bluffing"]
)
def test_doctor_deep_tells_a_model_that_drives_tools_from_one_that_bluffs(lab, foundry, model, passes):
    foundry.scripts |= {"lookup tool": [model], "Which colour": [model]}
    checks = json.loads(lab.run("doctor", "--deep", "--json", deployment="cedar").stdout)
    trials = {check["check"]: check["ok"] for check in checks if " on " in check["check"]}
    assert trials == dict.fromkeys(["tools on cedar", "image on cedar", "reasoning on cedar"], passes)


def test_usage_adds_up_across_processes(lab, foundry):
    env = {"Foundry__Api": "responses", "Foundry__Price": '{"Input": 2, "Cached": 0.2, "Output": 10}'}
    prompt = foundry.script(Turn(Text("a"), usage=(1_000_000, 500_000, 100_000)))
    for _ in range(2):
        lab.serve("cedar", **env).ask(prompt)
    wait_for(lambda: sum(path.read_bytes().count(b"}}") for path in lab.data.glob("usage/*")) == 2)
    (row,) = json.loads(lab.run("usage", "--json", deployment="cedar", **env).stdout)
    assert [row[key] for key in ("requests", "input_tokens", "cached_tokens", "cost")] == [2, 2_000_000, 1_000_000, 4.2]
    assert re.search(r"cedar 2 0 2.0M 50% 200k .* 4.20 .* 2.2M #+", said(lab.run("usage", deployment="cedar", **env)))
