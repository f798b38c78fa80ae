"""Signing in with an API key, or with a token from any program."""

import asyncio
import json

import pytest
from foundry.az import make_token
from foundry.model import TENANT
from lab import PYTHON, said
from wire import text_of

from afclaude_gateway.azure.sign_in import SignIn
from afclaude_gateway.azure.token_providers import CommandProvider
from afclaude_translation.errors import GatewayError

KEY = "0123456789abcdef-the-resources-key"
OPAQUE_TOKEN = "a-token-that-has-no-claims"


def token_from(code):
    sign_in = SignIn("command", command=(PYTHON, "-S", "-c", code))
    return asyncio.run(CommandProvider(sign_in).fetch("")).value


def test_a_key_needs_no_az_and_reaches_only_its_own_host(lab, foundry):
    foundry.api_key = KEY
    other = lab.another_foundry()
    keyed = {"Endpoint": foundry.url, "Auth": "key", "ApiKey": KEY}
    models = {
        "cedar": keyed,
        "amber": keyed,
        "chain": [keyed | {"Deployment": "absent"}, {"Endpoint": other.url, "Deployment": "cedar"}],
    }
    gateway = lab.serve(config={"Models": models})
    assert text_of(gateway.ask("hi", model="cedar")) == "OK"
    assert text_of(gateway.ask("hi", model="amber")) == "OK"
    assert foundry.seen[-1].headers["x-api-key"] == KEY
    assert lab.az.token_calls == []

    assert text_of(gateway.ask("hi", model="chain")) == "OK"
    assert other.seen
    assert KEY not in str([seen.headers for seen in other.seen])
    assert not any("authorization" in seen.headers for seen in foundry.seen)


def test_a_wrong_key_is_named_and_written_nowhere(lab):
    traces = lab.data / "traces"
    variables = {"Foundry__Auth": "key", "Foundry__ApiKey": KEY, "AFClaude__TraceDir": str(traces)}
    told = said(lab.run("doctor", deployment="cedar", **variables), 1)
    assert "Foundry__ApiKey" in told
    assert KEY not in told
    assert list(traces.iterdir())
    files = [path for path in lab.data.rglob("*") if path.is_file()]
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


def test_a_key_reaches_no_child_under_any_name(lab, foundry):
    foundry.api_key = KEY
    lab.stand_in("program", "print(dict(os.environ))")
    variables = {"Foundry__Auth": "key", "Foundry__ApiKey": KEY, "COPY": KEY}
    told = said(lab.run("exec", "program", deployment="cedar", **variables))
    assert "OPENAI_BASE_URL" in told
    assert KEY not in told


def test_a_token_command_runs_without_a_shell_and_replaces_az(lab, foundry):
    token = make_token("https://ai.azure.com", TENANT, 3600)
    code = "import sys; assert sys.argv[1] == '$HOME; a b'; print(sys.argv[2])"
    command = json.dumps([PYTHON, "-S", "-c", code, "$HOME; a b", token])
    gateway = lab.serve("cedar", Foundry__Auth="command", Foundry__TokenCommand=command)
    assert text_of(gateway.ask("hi")) == "OK"
    assert foundry.seen[-1].headers["authorization"] == f"Bearer {token}"
    assert lab.az.token_calls == []


@pytest.mark.parametrize(
    "printed",
    [
        f"Bearer {OPAQUE_TOKEN}\r\n",
        json.dumps({"token": OPAQUE_TOKEN, "expiresOn": "2030-01-01T00:00:00Z"}),
        json.dumps({"Token": OPAQUE_TOKEN}, indent=2),
        json.dumps({"access_token": OPAQUE_TOKEN}),
    ],
)
def test_a_token_may_be_printed_alone_or_in_json(printed):
    assert token_from(f"print({printed!r})") == OPAQUE_TOKEN


@pytest.mark.parametrize(
    "code",
    [
        f"print('Your token is {OPAQUE_TOKEN}')",
        f"print('{OPAQUE_TOKEN}'); raise SystemExit('could not save {OPAQUE_TOKEN}')",
    ],
)
def test_a_command_that_fails_is_reported_without_its_token(code):
    with pytest.raises(GatewayError, match="Foundry__TokenCommand") as caught:
        token_from(code)
    assert OPAQUE_TOKEN not in str(caught.value)
