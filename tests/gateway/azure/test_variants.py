"""Other paths, clouds, accounts and envelopes that real Azure has."""

import pytest
from desk import Desk, request
from foundry import Deployment, Refusal, Text, Turn
from foundry.az import subscription
from foundry.model import OTHER_TENANT, SUBSCRIPTION, TENANT
from foundry.server import NOT_FOUND, Handler, front_door
from lab import said
from wire import THINK, text_of, user

from afclaude_translation.errors import GatewayError

RESOURCE = "https://sim.services.ai.azure.com"
NO_ROLE = front_door(401, "PermissionDenied", "Principal does not have access to API/Operation.")


@pytest.fixture
def serve_only(monkeypatch):
    """`serve_only(paths, refusal)` maps the paths that exist to the usual ones."""

    def install(paths, refusal):
        post = Handler.do_POST

        def rerouted(handler):
            if handler.path in paths:
                handler.path = paths[handler.path]
                return post(handler)
            handler.rfile.read(int(handler.headers["content-length"]))
            return handler.send_json(refusal.status, refusal.body)

        monkeypatch.setattr(Handler, "do_POST", rerouted)

    return install


@pytest.mark.parametrize("api", ["auto", "openai"])
@pytest.mark.parametrize("role_on", ["/api/projects/p", ""], ids=["project", "resource"])
def test_a_project_url_works_wherever_the_role_is(lab, serve_only, api, role_on):
    paths = ("/openai/v1/responses", "/openai/v1/chat/completions")
    serve_only({role_on + path: path for path in paths}, NO_ROLE)
    settings = {"Foundry__Endpoint": f"{RESOURCE}/api/projects/p", "Foundry__Api": api}
    gateway = lab.serve("cedar", **settings, **lab.azure())
    assert text_of(gateway.ask("hi")) == "OK"


def test_a_role_that_is_on_neither_is_named(lab, serve_only):
    serve_only({}, NO_ROLE)
    settings = {"Foundry__Endpoint": f"{RESOURCE}/api/projects/p", "Foundry__Api": "openai"}
    gateway = lab.serve("cedar", **settings, **lab.azure())
    assert "no data-plane role" in gateway.post("hi").error_message


@pytest.mark.parametrize("path", ["", "/mai/v1/chat/completions"])
def test_a_model_that_answers_only_under_mai(lab, serve_only, path):
    serve_only({"/mai/v1/chat/completions": "/openai/v1/chat/completions"}, Refusal(404, NOT_FOUND))
    gateway = lab.serve("ember", Foundry__Endpoint=RESOURCE + path, **lab.azure())
    assert text_of(gateway.ask("hi")) == "OK"


@pytest.mark.parametrize(
    ("name", "route"), [("ember", "chat/completions"), ("grove", "embeddings")]
)
def test_a_gateway_with_only_the_versioned_paths(lab, serve_only, name, route):
    published = f"/ai/openai/deployments/{name}/{route}?api-version=2024-06-01"
    serve_only({published: f"/openai/v1/{route}"}, Refusal(404, NOT_FOUND))
    gateway = lab.serve(name, Foundry__Endpoint=lab.foundry.url.rstrip("/") + published)
    body = {"input": "hi"} if name == "grove" else {"messages": [user("hi")]}
    assert gateway.call(f"/v1/{route}", body).status == 200


@pytest.mark.parametrize(("cloud", "audience"), [("us", "ai"), ("cn", "cognitiveservices")])
def test_a_sovereign_cloud_gets_its_own_audience(lab, cloud, audience):
    lab.serve("cedar", Foundry__Endpoint=f"sim.openai.azure.{cloud}", **lab.azure()).post("hi")
    assert f"https://{audience}.azure.{cloud}" in lab.az.token_calls[0]


@pytest.mark.parametrize(
    ("listed", "selectors"),
    [
        (subscription(SUBSCRIPTION, TENANT), ["--subscription"]),
        (subscription(SUBSCRIPTION, OTHER_TENANT), ["--subscription", "--tenant"]),
        (subscription("another", TENANT), ["--subscription", "--tenant"]),
    ],
    ids=["known", "in another tenant", "unknown to this user"],
)
def test_a_subscription_chooses_the_account_unless_it_contradicts_the_tenant(
    lab, listed, selectors
):
    lab.az.set(subscriptions=[listed])
    gateway = lab.serve("cedar", Foundry__Subscription=SUBSCRIPTION, Foundry__Tenant=TENANT)
    assert text_of(gateway.ask("hi")) == "OK"
    assert [call[4] for call in lab.az.token_calls] == selectors


def test_a_token_cache_that_az_cannot_read_is_named(lab):
    lab.az.set(error="ERROR: Decryption failed: [WinError -2146893813] Key not valid for use.")
    assert "msal_" in lab.serve("cedar").post("hi").error_message


@pytest.mark.parametrize(("wait", "code"), [("1", 0), ("3600", 1)])
def test_setup_waits_for_resource_manager_but_not_for_long(lab, monkeypatch, wait, code):
    get = Handler.do_GET
    refusals = [Refusal(429, {"error": {"message": "Too many reads."}}, {"Retry-After": wait})]

    def throttled_once(handler):
        if not refusals or "/accounts" not in handler.path:
            return get(handler)
        refusal = refusals.pop()
        return handler.send_json(refusal.status, refusal.body, refusal.headers)

    monkeypatch.setattr(Handler, "do_GET", throttled_once)
    told = said(lab.run("setup", "--yes", **lab.azure()), code)
    if code == 0:
        assert "Too many reads" not in told
    else:
        assert "Too many reads" in told


def test_launch_starts_after_a_refusal_that_it_does_not_know(lab, foundry):
    lab.stand_in("claude", "print('started')")
    foundry.denial = Refusal(422, b"<odd>Not today.</odd>")
    assert "started" in said(lab.run("launch", deployment="flint"))


def test_a_name_finds_its_deployment_and_a_stand_in_is_told(lab, foundry):
    models = {"main": {"Deployment": "amber"}, "other": {"Deployment": "ember", "Model": "gpt-4o"}}
    gateway = lab.serve(config={"Endpoint": foundry.url, "Models": models})
    for name in ("gpt-4o", "GPT-4o-2024-08-06", "ember"):
        gateway.ask("hi", model=name)
        assert foundry.seen[-1].deployment == "ember"
    assert "No model is named" not in lab.log
    gateway.ask("hi", model="othre")
    assert "No model is named 'othre', so main answered" in lab.log


def test_an_effort_that_responses_refuses_goes_to_chat_for_a_model_that_may_reason():
    desk = Desk("openai", "cedar")
    desk.deployment = Deployment("DeepSeek-V4-Pro", "DeepSeek", ("chat", "responses"), reasons=True)
    words = "Unsupported parameter: 'reasoning.effort' is not supported with this model."
    desk.refuse_when(lambda seen: "reasoning" in seen.body, Refusal(400, {"message": words}))
    assert desk.ask("hi", **THINK).body["reasoning_effort"] == "high"
    assert desk.ask("hi").route == "responses"


@pytest.mark.parametrize("route", ["messages", "chat", "responses"])
def test_codex_is_told_not_to_repeat_a_filtered_turn(route):
    asked = request("responses", {"input": "hi", "stream": True}, {"originator": "codex_exec"})
    with pytest.raises(GatewayError, match=r"content filter|Claude declined") as refusal:
        Desk(route).exchange(asked, Turn(Text("Half"), stop="filter"))
    assert refusal.value.code == "invalid_prompt"
