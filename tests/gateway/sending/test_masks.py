"""A secret that a host quotes back reaches neither the client nor a file."""

import json
from urllib.parse import quote

import pytest
from desk import Desk, request
from foundry import Refusal, Turn

from afclaude_gateway.sending import attempt_loop
from afclaude_gateway.state.refusals import RefusalLog
from afclaude_gateway.system import secrets
from afclaude_translation.errors import GatewayError, render_error
from afclaude_translation.model import UpstreamRequest

TOKEN = "an-opaque-token-0123456789"
KEY = "c2VjcmV0+a2V5/MDEyMzQ1Njc4OQ=="


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """A traced gateway whose token is in no setting, as one from a token command."""

    class Credential:
        async def get(self):
            return TOKEN

    monkeypatch.setattr(attempt_loop, "credential_for", lambda *_: Credential())
    return Desk("responses", AFClaude__Home=str(tmp_path), AFClaude__TraceDir=str(tmp_path / "t"))


@pytest.mark.parametrize("field", ["message", "param", "code", "received"])
@pytest.mark.parametrize("is_in_stream", [True, False])
def test_a_token_is_masked_in_any_field_of_an_error(desk, tmp_path, field, is_in_stream):
    details = {"type": "server_error", "message": "Failed.", field: f"Bearer {TOKEN}"}
    if not is_in_stream:
        desk.refuse_when(lambda seen: True, Refusal(500, {"error": details}))
    with pytest.raises(GatewayError) as failed:
        desk.exchange(request("responses", {"input": "hi", "stream": True}), Turn(fails=details))
    assert TOKEN not in json.dumps(render_error(failed.value, "responses"))
    stored = "".join(path.read_text() for path in tmp_path.rglob("*.*") if path.is_file())
    assert "[secret]" in stored
    assert TOKEN not in stored


def test_a_token_is_masked_before_a_long_page_is_cut(desk):
    desk.refuse_when(lambda seen: True, Refusal(500, f"{'x' * 280}{TOKEN}".encode()))
    with pytest.raises(GatewayError, match=r"x\[secret\]"):
        desk.ask("hi")


@pytest.mark.parametrize(
    "spelling",
    [KEY.replace("/", "\\/"), KEY.replace("+", "\\u002B"), quote(KEY, safe="")],
)
def test_a_key_is_masked_however_it_is_escaped(spelling):
    assert secrets.mask(f"Bad {spelling}.", KEY) == "Bad [secret]."


def test_the_log_of_refusals_masks_a_key_in_any_error(tmp_path):
    secrets.register(KEY)
    asked = request("responses", {"input": "hi"})
    sent = UpstreamRequest("responses", asked.body)
    RefusalLog(tmp_path).add("target", asked, sent, GatewayError(f"Bad {KEY}."))
    assert "Bad [secret]." in (tmp_path / "refusals.jsonl").read_text()
