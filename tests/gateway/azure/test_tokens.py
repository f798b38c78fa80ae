"""Tokens from az, through the running gateway."""

import asyncio
import time

import pytest
from foundry.az import subscription
from foundry.model import OTHER_TENANT, SUBSCRIPTION, TENANT
from foundry.server import front_door
from lab import posix_only
from wire import text_of

from afclaude_gateway.azure import tokens
from afclaude_gateway.azure.sign_in import SignIn
from afclaude_gateway.azure.token_providers import Token
from afclaude_translation.errors import GatewayError

NO_ROLE = front_door(401, "PermissionDenied", "Principal does not have access to API/Operation.")


def test_a_revoked_token_is_replaced_once(lab, foundry):
    gateway = lab.serve("cedar")
    gateway.ask("hi")
    foundry.revoked.add(foundry.seen[-1].headers["authorization"].removeprefix("Bearer "))
    assert text_of(gateway.ask("hi")) == "OK"
    assert len(lab.az.token_calls) == 2
    foundry.audiences = ()
    assert "refused the token" in gateway.post("hi").error_message
    assert len(lab.az.token_calls) == 3


def test_each_sign_in_failure_has_its_own_hint_and_needs_no_restart(lab, foundry):
    def error_message():
        answer = gateway.post("hi")
        assert answer.status in (403, 404)
        return answer.error_message

    lab.az.set(expired=[TENANT])
    gateway = lab.serve("cedar")
    assert f'az login --tenant "{TENANT}"' in error_message()
    lab.az.set(expired=[], lifetime=5, subscriptions=[subscription(SUBSCRIPTION, OTHER_TENANT)])
    assert "another tenant" in error_message()
    lab.az.set(lifetime=3600, subscriptions=[subscription(SUBSCRIPTION, TENANT)])
    foundry.denial = NO_ROLE
    assert '"Cognitive Services User"' in error_message()
    foundry.denial = front_door(403, "403", "Access denied due to Virtual Network/Firewall rules.")
    assert "VPN" in error_message()
    foundry.denial = None
    cedar = foundry.deployments.pop("cedar")
    assert "no deployment 'cedar'" in error_message()
    foundry.deployments["cedar"] = cedar
    assert text_of(gateway.ask("hi")) == "OK"


@posix_only
def test_az_may_be_wrapped_and_have_a_relative_folder(lab):
    (lab.work / ".azure").mkdir()
    wrapper = lab.bin / "wrapped"
    wrapper.write_text(
        '#!/bin/sh\necho "[INFO] hello"\ntest -d "$AZURE_CONFIG_DIR" && az "$@"\necho done\n'
    )
    wrapper.chmod(0o755)
    gateway = lab.serve("cedar", AFClaude__AzPath=str(wrapper), AZURE_CONFIG_DIR=".azure")
    assert text_of(gateway.ask("hi")) == "OK"


def test_a_slow_az_is_no_logout_and_a_missing_one_is_named(lab):
    lab.az.set(delay=60)
    impatient = lab.serve("cedar", Foundry__CliTimeoutSeconds="0.5")
    assert "did not answer within 0.5 seconds" in impatient.post("hi").error_message
    without_az = lab.serve("cedar", AFClaude__AzPath=str(lab.work / "az"))
    assert "was not found" in without_az.post("hi").error_message


@pytest.mark.parametrize(
    "sign_in, scope",
    [
        (SignIn(), "https://cognitiveservices.azure.com/.default"),
        (
            SignIn(cloud="us", scope="https://ai.azure.us/.default"),
            "https://cognitiveservices.azure.us/.default",
        ),
    ],
    ids=["Cloud Shell", "as version 0.1 saved it"],
)
def test_the_other_audience_is_used_if_az_cannot_issue_the_first(monkeypatch, sign_in, scope):
    class Az:
        async def fetch(self, scope):
            if "//ai." in scope:
                raise GatewayError(f"Audience {scope} is not a supported MSI token audience.")
            return Token(scope, time.time() + 20)

    monkeypatch.setitem(tokens._PROVIDERS, "az", lambda sign_in: Az())
    assert asyncio.run(tokens.Credential(sign_in._replace(tenant="own")).get()) == scope


@pytest.mark.parametrize("printed", ["System.Security.SecureString", '{"Token": {"Length": 9}}'])
def test_a_secure_string_is_explained(lab, printed):
    lab.stand_in("pwsh", f"print({printed!r})")
    gateway = lab.serve("cedar", Foundry__Auth="command", Foundry__TokenCommand='["pwsh"]')
    assert "-AsPlainText" in gateway.post("hi").error_message
