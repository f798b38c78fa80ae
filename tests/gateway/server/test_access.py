"""Who may use the gateway, and how much."""

import gzip
import json
import socket
import sys

import psutil
import pytest
from foundry import Refusal, Text, Turn
from lab import EVERY_MODEL, free_port, posix_only, said
from wire import Gateway, text_of

from afclaude_translation import limits


def raw(gateway, data):
    """Sends bytes to the gateway, and returns the start of its response."""
    with socket.create_connection(("127.0.0.1", gateway.port), 60) as connection:
        connection.sendall(data)
        return connection.recv(65536)


@pytest.mark.parametrize("path", ["/", "/v1/models", "/absent"])
@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.example"},
        {"host": "localhost.example"},
        {"host": "host.docker.internal:5277"},
        {"origin": "https://site.example"},
        {"origin": "null"},
    ],
    ids=str,
)
def test_a_web_page_is_refused_before_routing(gateway, path, headers):
    answer = gateway.call(path, headers=headers)
    assert answer.status == 403
    assert "access-control-allow-origin" not in answer.headers


def test_a_form_post_is_refused(gateway):
    assert gateway.post("hi", headers={"content-type": "text/plain"}).status == 415


def test_a_token_guards_all_but_the_root(lab):
    gateway = lab.serve("cedar", AFClaude__Http__Token="secret")

    def status_for(headers):
        return gateway.call("/v1/models", headers=headers).status

    assert status_for({}) == 401
    assert status_for({"x-api-key": "wrong"}) == 401
    assert status_for({"x-api-key": "é"}) == 401
    assert status_for({"x-api-key": "secret"}) == 200
    assert status_for({"authorization": "Bearer secret"}) == 200
    assert gateway.call("/").status == 200

    container = {"host": f"host.docker.internal:{gateway.port}"}
    key = {"x-api-key": "secret"}
    assert status_for(container | key) == 200
    assert gateway.call("/", headers=container).status == 401
    assert status_for(container | key | {"origin": "https://site.example"}) == 403
    assert status_for(key | {"host": "host.docker.internal.example"}) == 403


# Tests have no second user, so afclaude is made to believe that it is one.
AS_ANOTHER_USER = """
import os, runpy, sys
other_user = os.geteuid() + 1
os.geteuid = lambda: other_user
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@posix_only
@pytest.mark.parametrize(("command", "path"), [("--http", "/v1/messages"), ("mcp", "/mcp")])
def test_with_no_token_another_user_is_told_to_use_one(lab, foundry, command, path):
    port = free_port()
    start = [sys.executable, "-c", AS_ANOTHER_USER, lab.archive, command, "--port", str(port)]
    lab.listen(start, lab.env("cedar"), port)
    gateway = Gateway(port, "cedar")
    answer = gateway.call(path, gateway.body("hi"), {"x-api-key": "any"})
    assert answer.status == 401
    assert "another user" in answer.error_message
    assert "AFClaude__Http__Token" in answer.error_message
    assert foundry.seen == []


AZURE_PATHS = [
    "/openai/deployments/cedar/chat/completions?api-version=2024-10-21",
    "/openai/deployments/grove/embeddings?api-version=2024-10-21",
    "/v1/deployments/cedar/chat/completions?api-version=2024-10-21",
    "/openai/responses?api-version=preview",
    "/openai/v1/responses",
    "/openai/v1/responses/compact",
    "/anthropic/v1/messages",
    "/anthropic/v1/messages/count_tokens",
    "/messages",
]


def test_azures_paths_have_the_same_checks_and_the_token_goes_no_further(lab, foundry):
    config = {"Endpoint": foundry.url, **EVERY_MODEL}
    gateway = lab.serve(config=config, AFClaude__Http__Token="local-secret")
    key = {"api-key": "local-secret"}
    for path in AZURE_PATHS:
        body = {"model": "cedar", "input": "hi"}
        if "/messages" in path or "/chat/" in path:
            body = gateway.body("hi", model="cedar")
        foundry.seen.clear()
        assert gateway.call(path, body).status == 401, path
        assert gateway.call(path, body, {"api-key": "wrong"}).status == 401, path
        assert gateway.call(path, body, key | {"origin": "https://site.example"}).status == 403
        assert gateway.call(path, body, key | {"host": "other.example"}).status == 403
        assert gateway.call(path, body, key | {"content-type": "text/plain"}).status == 415
        assert foundry.seen == []
        assert gateway.call(path, body, key).status == 200, path
        assert not any("local-secret" in str(seen.headers) for seen in foundry.seen)
    assert gateway.call("/openai/models").status == 401
    assert gateway.call("/openai/models", headers=key).status == 200


def test_beyond_loopback_a_token_is_required(lab):
    done = lab.run("--http", "--urls", "http://0.0.0.0:0", deployment="cedar")
    assert "AFClaude__Http__Token" in said(done, 1)


@pytest.mark.parametrize(
    "body",
    [b"{", b"[]", b"\xff", b'{"messages": 1}', b'{"messages": []}', b'{"model": 1}', b"[" * 10**6],
    ids=len,
)
def test_a_bad_body_is_refused_in_the_callers_dialect(gateway, body):
    on_messages = gateway.call("/v1/messages", body)
    assert on_messages.status == 400
    assert on_messages.json["type"] == "error"
    on_chat = gateway.call("/v1/chat/completions", body)
    assert on_chat.status == 400
    assert list(on_chat.json) == ["error"]


def test_chunked_bodies_and_expect_continue(gateway):
    head = (
        b"POST /v1/messages HTTP/1.1\r\n"
        b"host: localhost\r\n"
        b"content-type: application/json\r\n"
        b"transfer-encoding: chunked\r\n"
    )
    assert raw(gateway, head + b"expect: 100-continue\r\n\r\n").startswith(b"HTTP/1.1 100")
    body = json.dumps(gateway.body("hi")).encode()
    chunks = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
    assert raw(gateway, head + b"\r\n" + chunks).startswith(b"HTTP/1.1 200")


def test_a_redirect_is_not_followed(lab, foundry):
    elsewhere = lab.another_foundry()
    prompt = foundry.script(Refusal(307, {}, {"location": elsewhere.url + "openai/v1/responses"}))
    assert "Redirects are not followed" in lab.serve("cedar").post(prompt).error_message
    assert not elsewhere.connections


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs prlimit")
def test_limits_hold_under_a_memory_cap(lab, foundry):
    foundry.deployments["cedar"].window = 10**8
    gateway = lab.serve("cedar")
    gateway.ask("hi")
    process = psutil.Process(gateway.process.pid)
    cap = process.memory_info().vms + 400 * limits.MB
    process.rlimit(psutil.RLIMIT_AS, (cap, cap))
    assert text_of(gateway.ask("a" * 32 * limits.MB)) == "OK"

    packed = gzip.compress(bytes(500 * limits.MB), 1)
    assert gateway.call("/v1/messages", packed, {"content-encoding": "gzip"}).status == 413

    huge_body = b"POST /v1/messages HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9999999999\r\n"
    assert raw(gateway, huge_body + b"\r\n").startswith(b"HTTP/1.1 413")

    huge_head = b"GET / HTTP/1.1\r\nx: " + b"a" * limits.MB
    assert raw(gateway, huge_head).startswith(b"HTTP/1.1 431")

    many_values = b'{"a":[' + b"[]," * 15 * limits.MB + b"[]]}"
    assert "too many" in gateway.call("/v1/messages", many_values).error_message

    huge_event = foundry.script(Turn(Text("a" * 33 * limits.MB), piece=10**9))
    assert "32 MB" in gateway.post(huge_event, stream=True).error_message

    assert text_of(gateway.ask("hi")) == "OK"
