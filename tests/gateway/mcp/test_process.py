"""The MCP server as a process: raw JSON-RPC, its exits and its access checks."""

import asyncio
import json
import signal
import subprocess

from foundry import Text, Turn
from lab import free_port, posix_only, said
from wire import Gateway

from afclaude_gateway.mcp.tool import Tool
from afclaude_gateway.net import tls
from afclaude_translation import limits

CALL = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "ask_foundry", "arguments": {"prompt": "hi"}},
}


def reply_to(process, message):
    process.stdin.write(json.dumps(message).encode() + b"\n")
    process.stdin.flush()
    return json.loads(process.stdout.readline())


def started(lab, env, command=None):
    return lab.start(command or lab.command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def test_bad_messages_get_json_rpc_errors_and_the_end_of_input_ends_it(lab):
    lines = [
        "{",
        "[]",
        '{"id": 1}',
        json.dumps(CALL | {"id": 2, "method": "absent"}),
        json.dumps(CALL | {"id": 3, "params": {}}),
    ]
    done = lab.run_any(lab.command, lab.env(), "\r\n".join(lines))
    said(done)
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    errors = [(reply["id"], reply["error"]["code"]) for reply in replies]
    expected = [(1, -32600), (2, -32601), (3, -32602), (None, -32600), (None, -32700)]
    assert sorted(errors, key=str) == expected


def test_with_no_settings_the_tool_explains_and_setup_fixes_it_while_it_runs(lab):
    azure = lab.azure()
    process = started(lab, lab.env(**azure))
    assert "afclaude.pyz setup" in reply_to(process, CALL)["result"]["content"][0]["text"]
    config = lab.data / "config.json"
    config.write_text('{"Endpoint": "sim.openai.azure.com", "Deployment": "absent"}')
    assert "no deployment 'absent'" in reply_to(process, CALL)["result"]["content"][0]["text"]
    said(lab.run("setup", "--yes", **azure))
    assert reply_to(process, CALL | {"id": 2})["result"]["content"][0]["text"] == "OK"


def test_a_call_that_outlasts_the_input_gets_an_error(lab):
    lab.az.set(delay=60)
    done = lab.run_any(lab.command, lab.env("cedar"), json.dumps(CALL))
    assert "input ended" in json.loads(done.stdout)["error"]["message"]


@posix_only
def test_the_first_message_waits_for_no_az_and_ctrl_c_ends_it_cleanly(lab):
    process = started(lab, lab.env("cedar"))
    assert reply_to(process, CALL | {"method": "tools/list"})["result"]["tools"]
    assert lab.az.token_calls == []
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    assert lab.log == ""


def test_an_uncollected_answer_expires(lab, foundry, monkeypatch):
    prompt = foundry.script(Turn(Text("late")))

    async def scenario():
        tool = Tool(None)
        while len(foundry.accepted(prompt)) < 2:
            outcome = await tool.call({"prompt": prompt}, "", None)
            assert "Still working" in outcome["content"][0]["text"]
            other_tasks = asyncio.all_tasks() - {asyncio.current_task()}
            await asyncio.gather(*other_tasks)
            await asyncio.sleep(0.05)
        tool.close()

    monkeypatch.setattr(limits, "MCP_ANSWER_SECONDS", 0)
    for name, value in lab.env("cedar", AFClaude__Mcp__WaitSeconds="0", NO_PROXY="*").items():
        monkeypatch.setenv(name, value)
    tls.start_loading.cache_clear()  # an earlier test's context lacks the lab's authority
    asyncio.run(scenario())


def test_http_needs_its_extra_and_keeps_the_gateways_guards(lab):
    assert "needs the `mcp` extra" in said(lab.run("mcp", "--port", "0"), 1)
    port = free_port()
    command = [*lab.with_extras, "mcp", "--port", str(port)]
    lab.listen(command, lab.env(AFClaude__Http__Token="secret"), port)

    def status_for(headers):
        return Gateway(port, "").call("/mcp", CALL, headers).status

    assert status_for({}) == 401
    assert status_for({"x-api-key": "secret", "host": "other.example"}) == 403
    assert status_for({"x-api-key": "secret", "origin": "https://site.example"}) == 403


def test_with_no_token_the_connection_decides_and_not_a_forwarded_address(lab):
    port = free_port()
    lab.listen([*lab.with_extras, "mcp", "--port", str(port)], lab.env(), port)
    headers = {"x-forwarded-for": "127.0.0.2:1"}
    assert Gateway(port, "").call("/absent", headers=headers).status == 404
