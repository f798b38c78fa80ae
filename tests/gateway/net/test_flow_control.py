"""A client that reads slowly holds the deployment back, so that a long reply never piles up in the gateway."""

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


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
def test_a_slow_reader_holds_the_upstream_back_and_misses_nothing(lab, scheme, path):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(60)
        endpoint = f"{scheme}://localhost:{listener.getsockname()[1]}/v1"
        gateway = lab.serve(
            "any", Foundry__Endpoint=endpoint, Foundry__Auth="none", Foundry__Api="chat"
        )
        client = http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=60)
        body = {
            "model": "any",
            "stream": True,
            "max_tokens": 9,
            "messages": [{"role": "user", "content": "Go on."}],
        }
        client.request("POST", path, json.dumps(body), {"content-type": "application/json"})
        upstream = listener.accept()[0]
        if scheme == "https":
            upstream = lab.tls.wrap_socket(upstream, server_side=True)
        with upstream:
            upstream.settimeout(60)
            assert upstream.recv(2**16).startswith(b"POST")
            upstream.sendall(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
            sent = 0
            while sent < MOST_DELTAS and select.select([], [upstream], [], 1)[1]:
                upstream.sendall(DELTA)
                sent += 1
            assert sent < MOST_DELTAS
            reply = pool.submit(lambda: client.getresponse().read())
            upstream.sendall(END)
        lines = [line for line in reply.result().splitlines() if line.startswith(b"data: {")]
        client.close()
    deltas = [
        event.get("choices", [event])[0].get("delta", {})
        for event in (json.loads(line[5:]) for line in lines)
    ]
    assert "".join(delta.get("content") or delta.get("text", "") for delta in deltas) == TEXT * sent
    assert b"message_stop" in lines[-1] or b'"stop"' in lines[-1]
