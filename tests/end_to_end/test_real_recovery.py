"""The real Claude Code, where a deployment takes less or refuses more than it expects."""

import json

from foundry import Call, Text, Thought, Turn
from lab import posix_only, said

pytestmark = posix_only

MANY_TOOLS = """
schema = {"type": "object", "properties": {}}
for line in sys.stdin:
    message = json.loads(line)
    results = {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "big", "version": "1"},
        },
        "tools/list": {"tools": [{"name": f"t{n}", "inputSchema": schema} for n in range(190)]},
        "tools/call": {"content": [{"type": "text", "text": "It ran."}]},
    }
    reply = {"error": {"code": -32601, "message": "Unknown."}}
    if message["method"] in results:
        reply = {"result": results[message["method"]]}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"""


def test_claude_code_reaches_190_tools_on_a_model_that_takes_128(lab, foundry):
    lab.real_client("claude")
    lab.stand_in("big", MANY_TOOLS)
    names = [f"mcp__big__t{number}" for number in range(190)]
    searches = [names[:64], names[64:128], names[128:], names[:1]]  # one finds at most 64
    turns = [Turn(Call("ToolSearch", {"query": f"select:{','.join(each)}"})) for each in searches]
    prompt = foundry.script(*turns, Turn(Call(names[0], {})), Turn(Text("Done.")))
    servers = json.dumps({"mcpServers": {"big": {"command": str(lab.bin / "big")}}})
    options = ["--mcp-config", servers, "--allowedTools", "mcp__big"]
    assert "Done." in said(lab.run("launch", "-p", prompt, *options, deployment="flint"))
    first, *later = foundry.accepted(prompt)
    assert "ToolSearch" in first.tools and "DeferredToolPlaceholder" not in first.tools
    for found, seen in zip(searches, later):
        assert {"Edit", *found} <= seen.tools.keys()
    assert "It ran." in later[-1].results[-1]


def test_claude_code_loses_only_its_old_thinking_over_three_launches(lab, foundry):
    lab.real_client("claude")
    foundry.deployments["amber"].binds_thinking = True
    prompt = foundry.script(*[Turn(Thought(name), Text("Done.")) for name in ("old", "new")])
    said(lab.run("launch", "-p", prompt, deployment="amber"))
    for _ in range(2):
        options = ["--continue", "--disallowedTools", "Write"]
        said(lab.run("launch", "-p", "Go on.", *options, deployment="amber"))
    assert [block["thinking"] for block in foundry.accepted(prompt)[-1].parts("thinking")] == [
        "new"
    ]
    assert sum("signature" in str(seen.refusal) for seen in foundry.seen) == 1
