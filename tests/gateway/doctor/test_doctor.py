"""afclaude doctor."""

import asyncio
import json

import pytest
from deep_doctor import able_model
from foundry import Text, Turn
from foundry.server import front_door
from lab import said

from afclaude_gateway.clients import claude_code, connections
from afclaude_gateway.config import loader
from afclaude_gateway.doctor import client_checks
from afclaude_gateway.doctor.report import Report
from afclaude_gateway.system import processes
from afclaude_translation.errors import GatewayError


def test_doctor_walks_the_chain_and_gives_the_command_for_a_missing_role(lab, foundry):
    lab.stand_in("claude", "")
    env = lab.azure() | {
        "Foundry__Endpoint": "sim.services.ai.azure.com",
        "Foundry__Deployment": "cedar",
    }
    healthy = lab.run("doctor", "--json", **env)
    said(healthy)
    links = [
        "settings",
        "az",
        "sign-in",
        "tenant",
        "proxy",
        "DNS",
        "TLS",
        "deployment cedar",
        "claude",
        "Claude Code's settings",
        "Codex's settings",
    ]
    assert [check["check"] for check in json.loads(healthy.stdout)] == links

    no_role = "Principal does not have access to API/Operation."
    foundry.denial = front_door(401, "PermissionDenied", no_role)
    command = (
        "az role assignment create --assignee 44444444-4444-4444-8444-444444444444 "
        f'--role "Cognitive Services User" --scope "{foundry.inventory.resource_id}"'
    )
    assert command in said(lab.run("doctor", **env), 1)


def test_doctor_warns_of_a_hand_written_chain_that_leaves_its_boundary(lab, foundry):
    cedar = {"cedar": foundry.deployments["cedar"]}
    foundry.inventory.add("eu", cedar, skus={"cedar": "DataZoneStandard"})
    foundry.inventory.add("india", cedar, location="southindia", skus={"cedar": "Standard"})
    chain = [{"Endpoint": f"{name}.openai.azure.com"} for name in ("eu", "india")]
    config = lab.configured({"Models": {"cedar": chain}})
    done = lab.run(*config, "doctor", "--json", **lab.azure())
    said(done)
    (warning,) = [check for check in json.loads(done.stdout) if check["warning"]]
    assert "EU data zone" in warning["detail"]
    assert "southindia" in warning["detail"]


def test_claude_codes_managed_settings_fail_only_its_users(tmp_path, monkeypatch):
    managed = tmp_path / "managed-settings.json"
    managed.write_text('{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}')
    monkeypatch.setattr(claude_code, "managed_files", lambda: [managed])
    monkeypatch.setattr(connections, "connected_clients", lambda: ["codex"])
    monkeypatch.setattr(claude_code, "find", lambda: None)
    assert "Not installed" in asyncio.run(client_checks.find_claude())
    monkeypatch.setattr(connections, "find", lambda client: None)
    settings = loader.load(None, {"AFClaude__Home": str(tmp_path)}, folders=[])
    assert "not installed" in asyncio.run(client_checks.check_claude_settings(settings))

    monkeypatch.setattr(claude_code, "find", lambda: "claude")
    with pytest.raises(GatewayError, match="CLAUDE_CODE_USE_BEDROCK"):
        asyncio.run(client_checks.check_claude_settings(settings))


@pytest.mark.parametrize(
    "model, passes",
    [(able_model, True), (Turn(Text("The value is v123.")), False)],
    ids=["able", "bluffing"],
)
def test_doctor_deep_tells_a_model_that_drives_tools_from_one_that_bluffs(
    lab, foundry, model, passes
):
    foundry.scripts |= {"lookup tool": [model], "Which colour": [model]}
    checks = json.loads(lab.run("doctor", "--deep", "--json", deployment="cedar").stdout)
    deep = {check["check"]: check["ok"] for check in checks if " on " in check["check"]}
    assert deep == {
        "tools on cedar": passes,
        "image on cedar": passes,
        "reasoning on cedar": passes,
    }


def test_codexs_managed_file_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    monkeypatch.setattr(processes, "WINDOWS", True)  # where it lies in that folder
    assert "registry" in asyncio.run(client_checks.check_codex_settings())
    (tmp_path / "managed_config.toml").write_text('model_provider = "openai"')
    with pytest.raises(GatewayError, match=r"managed_config\.toml sets model_provider"):
        asyncio.run(client_checks.check_codex_settings())


def test_doctor_ends_with_its_verdict_and_reports_one_cause_once(lab, foundry):
    lab.save_settings(Models={name: name for name in ("cedar", "delta", "ember")})
    assert lab.run("doctor").stdout.splitlines()[-1] == "All is well."
    foundry.denial = front_door(401, "PermissionDenied", "Principal does not have access to API.")
    done = lab.run("doctor")
    told = said(done, 1)
    assert (told.count("FAIL"), told.count("az role assignment"), told.count("same ")) == (1, 1, 2)
    assert done.stdout.splitlines()[-1] == "Not all is well: see 1 problem above."


@pytest.mark.parametrize(
    "first, second, causes",
    [
        (("sign-in", "Expired.", "Sign in."), ("sign-in", "Expired.", "Sign in."), 1),
        (("DNS", "No a.", "Check the VPN."), ("DNS", "No b.", "Check the VPN."), 1),
        (("a", "No a.", "Run:\n  az login"), ("b", "No b.", "Run:\n  az login"), 1),
        (("a", "No a.", "Check its name."), ("b", "No b.", "Check its name."), 2),
        (("az", "Too old.", ""), ("az", "Broken.", ""), 2),
    ],
)
def test_no_reason_is_lost_where_failures_count_as_one(capsys, first, second, causes):
    report = Report(as_json=False)
    for name, message, hint in (first, second):
        report.add_failure(name, GatewayError(message, hint))
    assert not report.finish()
    shown = capsys.readouterr().out
    assert shown.count("FAIL") == causes and f"see {causes} problem" in shown
    assert shown.count(first[1]) == shown.count(second[1]) == 1
