"""Opt-in: llama.cpp with a real model. AFCLAUDE_GGUF names the model's file, and llama-server must be on PATH."""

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
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).status == 200
    except OSError:
        return False


@pytest.mark.parametrize("api", ["chat", "responses", "auto"])
def test_a_server_that_nobody_here_wrote(lab, api):
    port = free_port()
    command = [
        program("llama-server"),
        "-m",
        os.environ["AFCLAUDE_GGUF"],
        "--jinja",
        "--temp",
        "0",
        "--port",
        str(port),
    ]
    lab.listen(command, lab.env(), port)
    wait_for(lambda: ready(f"http://127.0.0.1:{port}/health"))
    env = {
        "Foundry__Endpoint": f"http://127.0.0.1:{port}/v1",
        "Foundry__Auth": "none",
        "Foundry__Api": api,
    }
    gateway, asked = (
        lab.serve("tiny", **env),
        {"model": "tiny", "messages": [{"role": "user", "content": QUESTION}], "max_tokens": 40},
    )
    with gateway.anthropic.messages.stream(**asked) as stream:
        answers = [
            stream.get_final_text(),
            gateway.anthropic.messages.create(**asked).content[0].text,
        ]
    # Not `responses.stream`: that helper needs a `content_index`, which llama.cpp's own events lack.
    events = gateway.openai.responses.create(model="tiny", input=QUESTION, stream=True)
    answers.append(
        "".join(event.delta for event in events if event.type == "response.output_text.delta")
    )
    answers.append(gateway.openai.responses.create(model="tiny", input=QUESTION).output_text)
    answers.append(
        "".join(
            chunk.choices[0].delta.content or ""
            for chunk in gateway.openai.chat.completions.create(**asked, stream=True)
        )
    )
    answers.append(gateway.openai.chat.completions.create(**asked).choices[0].message.content)
    server = lab.start(
        lab.command, lab.env("tiny", **env), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "ask_foundry", "arguments": {"prompt": QUESTION}},
    }
    server.stdin.write(json.dumps(call).encode() + b"\n")
    server.stdin.flush()
    answers.append(json.loads(server.stdout.readline())["result"]["content"][0]["text"])
    assert ["Paris" in answer for answer in answers] == [True] * 7, answers
    assert lab.az.token_calls == []
