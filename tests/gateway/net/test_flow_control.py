"""A slow reader holds the deployment back, so that a long reply never piles up in the gateway."""

import http.client
import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

TEXT = "x" * 8000
DELTA = b'data: {"choices":[{"index":0,"delta":{"content":"%s"}}]}\n\n' % TEXT.encode()
END = b'data: {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'
MOST_DELTAS = 16000  # far more than the buffers of two sockets hold


def send_until_held_back(upstream):
    """Sends deltas until the socket takes none for a second, and returns how many it took."""
    for sent in range(MOST_DELTAS):
        _, writable, _ = select.select([], [upstream], [], 1)
        if not writable:
            return sent
        upstream.sendall(DELTA)
    return MOST_DELTAS


def text_in(line):
    """Returns the text in one data line of a Chat or Messages stream."""
    event = json.loads(line.removeprefix(b"data:"))
    holder = event["choices"][0] if "choices" in event else event
    delta = holder.get("delta", {})
    return delta.get("content") or delta.get("text", "")


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
def test_a_slow_reader_holds_the_upstream_back_and_misses_nothing(lab, scheme, path):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(60)
        endpoint = f"{scheme}://localhost:{listener.getsockname()[1]}/v1"
        settings = {"Foundry__Endpoint": endpoint, "Foundry__Auth": "none", "Foundry__Api": "chat"}
        gateway = lab.serve("any", **settings)
        client = http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=60)
        body = {
            "model": "any",
            "stream": True,
            "max_tokens": 9,
            "messages": [{"role": "user", "content": "Go on."}],
        }
        client.request("POST", path, json.dumps(body), {"content-type": "application/json"})
        upstream, _ = listener.accept()
        if scheme == "https":
            upstream = lab.tls.wrap_socket(upstream, server_side=True)
        with upstream:
            upstream.settimeout(60)
            assert upstream.recv(2**16).startswith(b"POST")
            upstream.sendall(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
            sent = send_until_held_back(upstream)
            assert sent < MOST_DELTAS
            reply = pool.submit(lambda: client.getresponse().read())
            upstream.sendall(END)
        lines = [line for line in reply.result().splitlines() if line.startswith(b"data: {")]
        client.close()
    assert "".join(text_in(line) for line in lines) == TEXT * sent
    assert b"message_stop" in lines[-1] or b'"stop"' in lines[-1]
