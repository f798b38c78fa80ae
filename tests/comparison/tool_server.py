"""An MCP server with so many tools that it matters whether a client sends them all."""

import json
import sys

TOOLS = [
    {
        "name": f"change_{number}",
        "description": "Changes a record.",
        "inputSchema": {"type": "object"},
    }
    for number in range(190)
]
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "tracker", "version": "1"},
    },
    "tools/list": {"tools": TOOLS},
}

for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message:
        continue
    reply = {"jsonrpc": "2.0", "id": message["id"]}
    if message["method"] in RESULTS:
        reply["result"] = RESULTS[message["method"]]
    else:
        reply["error"] = {"code": -32601, "message": "Unknown method."}
    print(json.dumps(reply), flush=True)
