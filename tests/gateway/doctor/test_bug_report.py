"""The file of `doctor --report` says what was accepted and refused, and nothing private."""

import json

import pytest
from desk import Desk, messages, planned
from foundry import Refusal
from foundry.model import SUBSCRIPTION, TENANT
from lab import said

from afclaude_gateway.doctor.bug_report import BugReport
from afclaude_gateway.net.failures import unreachable_error
from afclaude_gateway.sending.upstream import SentAttempt
from afclaude_translation.errors import GatewayError

SETTINGS = {
    "Foundry__Endpoint": "https://contoso-ai.services.ai.azure.com/api/projects/moonshot",
    "Foundry__Tenant": "fabrikam",
    "Foundry__Headers": '{"x-team": "skunkworks"}',
}


def report_after(error, **variables):
    """Returns the entry of a deployment that answered one request with an error."""
    desk = Desk("chat", **SETTINGS, **variables)
    (target,) = desk.dispatcher.settings.targets
    report = BugReport(desk.dispatcher.settings)
    report.note_attempt(
        SentAttempt(target, planned(messages("the plans for quince"), "chat"), error, {}, b"")
    )
    (entry,) = json.loads(report.render(desk.dispatcher.deployments))["deployments"]
    return entry


@pytest.mark.parametrize(
    "private",
    [
        "the plans for quince",
        "Contoso-AI",
        "flint",
        "moonshot",
        "fabrikam",
        "skunkworks",
        TENANT,
        f"/subscriptions/{SUBSCRIPTION}/resourceGroups/orchard",
        "ada@orchard.example",
        "https://orchard.example/path",
        "gateway.orchard.de",
        "10.1.2.3",
        "fd00:1:2::3",
        "0123456789abcdef" * 2,
        "Zz9" * 28,
    ],
)
def test_a_refusal_keeps_its_reason_and_loses_what_is_private(private):
    entry = report_after(
        GatewayError(f"'messages.0.id' is wrong for {private} today.", code=private)
    )
    (attempt,) = entry["attempts"]
    assert attempt["message"].startswith("'messages.0.id' is wrong for [")
    assert attempt["message"].endswith("] today.")
    assert private.lower() not in json.dumps(entry).lower()


def test_a_network_failure_names_no_proxy():
    entry = report_after(unreachable_error("The proxy orchard:8080 refused.", ""))
    assert entry["attempts"][0]["code"] == "unreachable"
    assert "orchard" not in json.dumps(entry)


@pytest.mark.parametrize(
    "model, shown",
    [
        ("gpt-4o", "gpt-4o"),
        ("claude-opus-9", "claude-opus-9"),
        ("gpt-4o-contoso", None),
        ("claude-contoso-1", None),
    ],
)
def test_only_a_public_model_is_named(model, shown):
    assert report_after(None, Foundry__Model=model)["model"] == shown


def test_doctor_writes_it_even_when_checks_fail(lab, foundry):
    def quote_everything(seen):
        token = seen.headers["authorization"]
        prompt = seen.history[-1]["content"]
        text = prompt if isinstance(prompt, str) else prompt[-1]["text"]
        message = f"No tools on flint of contoso in {TENANT}, with {token} for: {text}"
        return Refusal(422, {"error": {"message": message}})

    foundry.scripts["Call the lookup tool"] = [quote_everything]
    env = lab.azure() | {"Foundry__Endpoint": "contoso.services.ai.azure.com"}
    done = lab.run("doctor", "--deep", "--report", "out.json", Foundry__Deployment="flint", **env)
    assert "out.json" in said(done, 1)

    text = (lab.work / "out.json").read_text()
    (entry,) = json.loads(text)["deployments"]
    assert (entry["model"], entry["route"]) == ("mistral-large-3", "chat")
    assert (entry["checks"]["answer"], entry["checks"]["tools"]) == (True, False)
    assert {200, 422} <= {attempt["status"] for attempt in entry["attempts"]}
    assert "No tools on" in text
    claims = foundry.seen[-1].headers["authorization"].split(".")[1]
    for private in ("Call the lookup", "flint", "contoso", TENANT, claims[:20], str(lab.folder)):
        assert private not in text


def test_the_report_has_a_users_refusal_and_the_names_of_headers_and_events(lab, foundry):
    lab.stand_in("codex", "print('codex-cli 0.177.3')")
    gateway = lab.serve("cedar")
    prompt = foundry.script(
        lambda seen: Refusal(400, {"error": {"code": "SchemaRejected", "message": prompt}})
    )
    gateway.post(prompt, headers={"user-agent": "claude-cli/2.1.358 (external, cli)"})
    lab.run("doctor", "--deep", "--report", "report.json", deployment="cedar")
    report = json.loads((lab.work / "report.json").read_text())
    (entry,) = report["deployments"]
    refusal = next(each for each in entry["recent_refusals"] if each["code"] == "SchemaRejected")
    assert (refusal["message"], refusal["client"]) == ("[prompt]", "claude-cli/2.1.358")
    assert prompt not in (lab.data / "refusals.jsonl").read_text()
    assert "content-type" in entry["headers"] and "response.completed" in entry["events"]
    assert report["clients"] == {"claude": None, "codex": "0.177.3"}


def test_the_report_has_failures_of_sign_in_and_tls(lab):
    lab.az.set(error=f"ERROR: AADSTS53003: ada@orchard.example in {TENANT} is blocked.")
    lab.run("doctor", "--report", "report.json", deployment="cedar", SSL_CERT_FILE=None)
    text = (lab.work / "report.json").read_text()
    assert [failure["check"] for failure in json.loads(text)["failures"]] == ["sign-in", "TLS"]
    assert "AADSTS53003" in text and "orchard" not in text and TENANT not in text
