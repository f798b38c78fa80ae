"""`Boundary`, in the user's settings and in a project's file."""

import asyncio
import json

import pytest
from desk import Desk, messages, request
from lab import said

from afclaude_gateway.config import loader
from afclaude_gateway.config.reloading import SettingsWatcher
from afclaude_gateway.state.deployments import Deployments
from afclaude_gateway.state.job import ResponseSink
from afclaude_translation.errors import GatewayError

HOST = "ours.services.ai.azure.com"
ANYWHERE = {"Sku": "GlobalStandard", "Region": "swedencentral"}
EU = {"Sku": "Data Zone Standard", "Region": "swedencentral"}
MODELS = {
    "best": ANYWHERE | {"Model": "claude-opus-5-5"},
    "eu-small": EU | {"Model": "gpt-5-nano"},
    "eu": [EU | {"Model": "gpt-5.5"}, {"Deployment": "somewhere"}],
    "sweden": {"Sku": "Standard", "Region": "Sweden Central", "Model": "gpt-5-mini"},
    "us": {"Sku": "DataZoneStandard", "Region": "eastus2", "Model": "gpt-5.5"},
    "at-anthropic": EU | {"Model": "claude-opus-4-5", "ModelVersion": "1"},
}
ROLES = {"Default": "best", "Haiku": "best", "Judge": "best"}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """A function that writes the user's settings and a project's file, and loads them there."""
    monkeypatch.setenv("AFClaude__Home", str(tmp_path))
    project = tmp_path / "project"
    (project / ".git").mkdir(parents=True)
    monkeypatch.chdir(project)

    def write(projects=None, **users):
        users = {"Endpoint": HOST, "Models": MODELS, "Roles": ROLES} | users
        (tmp_path / "config.json").write_text(json.dumps(users))
        if projects:
            (project / "afclaude.config.json").write_text(json.dumps(projects))
        return loader.load(None)

    return write


def deployments_of(settings):
    return {target.deployment for target in [*settings.targets, *settings.judge]}


@pytest.mark.parametrize("whose", ["user", "project"])
@pytest.mark.parametrize(
    "value, inside, default",
    [
        ("EU", {"eu-small", "eu", "sweden"}, "eu"),
        (" us ", {"us"}, "us"),
        ("Sweden Central", {"sweden"}, "sweden"),
    ],
)
def test_only_what_is_known_to_lie_inside_is_left(write, whose, value, inside, default):
    settings = write(Boundary=value) if whose == "user" else write({"Boundary": value})
    assert deployments_of(settings) == inside
    assert settings.roles["Default"] == default and set(settings.roles.values()) <= inside
    with pytest.raises(GatewayError, match="within the Boundary"):
        settings.resolve("best")


def test_no_model_in_another_tenant_takes_the_work_of_one_outside(write):
    theirs = {"Endpoint": "theirs.services.ai.azure.com", "Tenant": "theirs"}
    models = {
        "best": ANYWHERE,
        "client": ANYWHERE | theirs,
        "eu": EU | {"Deployment": "client"},
    }
    settings = write(Models=models, Tenant="ours", Boundary="eu")
    assert (settings.stand_in_for("best"), settings.stand_in_for("client")) == ("eu", None)
    with pytest.raises(GatewayError, match="client is not known to process data within"):
        settings.resolve("client")


def test_a_fallback_that_an_old_setup_put_in_another_tenant_does_not_come_first(write):
    old = {"Deployment": "d", "Api": "openai"}
    theirs = old | EU | {"Endpoint": "theirs.services.ai.azure.com", "Tenant": "theirs"}
    models = {"best": [old | ANYWHERE | {"Endpoint": HOST, "Tenant": "ours"}, theirs]}
    assert list(write(Models=models, Boundary="eu").models) == ["best"]
    assert list(write(Models=models, Boundary="eu", Version=1).models) == []


def test_a_deployment_inside_keeps_its_price_when_no_chat_model_is_left(write):
    embedder = EU | {"Api": "embeddings", "Price": {"Input": 3}}
    settings = write(Models={"best": ANYWHERE, "embedder": embedder}, Boundary="eu")
    assert not settings.models
    assert Deployments(settings).by_key[f"{HOST} embedder"].price.input == 3


@pytest.mark.parametrize("value", ["europa", "swedencentrall", "global", True, 0, ["eu"]])
def test_a_mistyped_boundary_is_refused(write, value):
    with pytest.raises(GatewayError, match="Boundary"):
        write(Boundary=value)
    with pytest.raises(GatewayError, match="Boundary"):
        write({"Boundary": value})


def test_both_the_users_and_the_projects_hold(write):
    assert deployments_of(write({"Boundary": "eu"}, Boundary="swedencentral")) == {"sweden"}
    with pytest.raises(GatewayError, match="both hold"):
        write({"Boundary": "us"}, Boundary="eu").check_usable()


@pytest.mark.parametrize("deployment", ["best", "unknown"])
def test_a_projects_claims_about_a_place_count_for_nothing(write, deployment):
    settings = write({"Endpoint": HOST, "Deployment": deployment, **EU}, Boundary="eu")
    assert deployments_of(settings) == set()
    with pytest.raises(GatewayError, match=r"Boundary.*DataZoneStandard"):
        settings.check_usable()


def test_a_target_outside_gets_nothing_though_it_is_asked_for_directly(write, tmp_path):
    outside = write(Auth="none").models["best"][0]
    write(Auth="none", Boundary="eu")
    desk = Desk(
        "messages", AFClaude__Home=str(tmp_path), Foundry__Deployment="", Foundry__Endpoint=""
    )
    asked = request("messages", messages("hi", model="eu"))
    with pytest.raises(GatewayError, match="outside the Boundary"):
        asyncio.run(desk.dispatcher.serve(asked, ResponseSink(), only=outside))
    assert desk.history == []


def test_a_running_gateway_takes_a_new_boundary_and_stops_at_a_mistyped_one(write):
    old = write()
    watcher = SettingsWatcher(lambda: loader.load(None))
    write(Boundary="us")
    assert list(watcher.changed_settings(old).models) == ["us"]
    with pytest.raises(GatewayError):
        write(Boundary="europa")
    with pytest.raises(GatewayError, match="europa"):
        watcher.changed_settings(old).check_usable()


def test_the_commands_say_what_is_left_out(lab):
    models = {"cedar": EU, "amber": ANYWHERE}
    lab.save_settings("", Models=models, Roles={"Default": "amber"})
    assert "eu, us or a region" in said(lab.run("config", "set", "Boundary", "europa"), 1)
    said(lab.run("config", "set", "Boundary", "eu"))
    listed = json.loads(lab.run("models", "--json").stdout)
    assert {each["name"]: each["outside_boundary"] for each in listed} == {
        "cedar": False,
        "amber": True,
    }
    assert "outside the Boundary" in said(lab.run("models"))
    checks = json.loads(lab.run("doctor", "--json").stdout)
    assert any("amber" in each["detail"] and "cedar takes" in each["detail"] for each in checks)
    assert {seen.deployment for seen in lab.foundry.seen} == {"cedar"}


@pytest.mark.parametrize("value", ["", None])
def test_an_empty_one_in_a_project_is_not_taken_for_none(write, value):
    with pytest.raises(GatewayError, match="Boundary is empty"):
        write({"Boundary": value})


def test_a_running_gateway_takes_a_projects_new_boundary_for_scripts_too(lab):
    lab.save_settings(Models={"amber": ANYWHERE, "cedar": EU})
    gateway = lab.serve()
    assert gateway.post("first", model="amber").status == 200
    (lab.work / "afclaude.config.json").write_text('{"Boundary": "eu"}')
    gateway.post("second", model="amber")
    assert "amber" not in [seen.deployment for seen in lab.foundry.accepted("second")]
