"""Opt-in: llama.cpp with a real model.

AFCLAUDE_GGUF names the model's file, and llama-server must be on PATH.
"""

import json
import os
import subprocess
import urllib.request

import pytest
from lab import free_port, program, wait_for

pytestmark = pytest.mark.skipif(
    "AFCLAUDE_GGUF" not in os.environ, reason="opt-in: set AFCLAUDE_GGUF"
)
QUESTION = "What is the capital of France?"


def ready(url):
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return without_proxy.open(url).status == 200
    except OSError:
        return False


def start_llama_server(lab):
    """Returns its port, once the model is loaded."""
    port = free_port()
    options = ["-m", os.environ["AFCLAUDE_GGUF"], "--jinja", "--temp", "0", "--port", str(port)]
    lab.listen([program("llama-server"), *options], lab.env(), port)
    wait_for(lambda: ready(f"http://127.0.0.1:{port}/health"))
    return port


def ask_over_mcp(lab, env):
    server = lab.start(lab.command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "ask_foundry", "arguments": {"prompt": QUESTION}},
    }
    server.stdin.write(json.dumps(call).encode() + b"\n")
    server.stdin.flush()
    reply = json.loads(server.stdout.readline())
    return reply["result"]["content"][0]["text"]


@pytest.mark.parametrize("api", ["chat", "responses", "auto"])
def test_a_server_that_nobody_here_wrote(lab, api):
    port = start_llama_server(lab)
    env = {
        "Foundry__Endpoint": f"http://127.0.0.1:{port}/v1",
        "Foundry__Auth": "none",
        "Foundry__Api": api,
    }
    gateway = lab.serve("tiny", **env)
    asked = {"model": "tiny", "messages": [{"role": "user", "content": QUESTION}], "max_tokens": 40}

    with gateway.anthropic.messages.stream(**asked) as stream:
        assert "Paris" in stream.get_final_text()
    message = gateway.anthropic.messages.create(**asked)
    assert "Paris" in message.content[0].text

    # Not `responses.stream`: that helper needs a `content_index`, which llama.cpp's events lack.
    events = gateway.openai.responses.create(model="tiny", input=QUESTION, stream=True)
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "Paris" in "".join(deltas)
    response = gateway.openai.responses.create(model="tiny", input=QUESTION)
    assert "Paris" in response.output_text

    chunks = gateway.openai.chat.completions.create(**asked, stream=True)
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    completion = gateway.openai.chat.completions.create(**asked)
    assert "Paris" in completion.choices[0].message.content

    assert "Paris" in ask_over_mcp(lab, lab.env("tiny", **env))
    assert lab.az.token_calls == []
