"""MCP over Streamable HTTP, served by the official SDK (the `mcp` extra) behind afclaude's own guards."""

from __future__ import annotations

import socket
from typing import Any

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.transport_security import TransportSecuritySettings
from mcp.shared.exceptions import MCPError

from afclaude_dialects import errors, limits
from afclaude_dialects.data import encode
from afclaude_dialects.errors import Fault

from .. import __version__, signals
from ..guards import Guard
from .tool import NAME, Tool


async def serve(tool: Tool, listener: socket.socket, guard: Guard) -> None:
    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate({"tools": [tool.definition()]})

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        async def progress(seconds: float, words: str) -> None:
            await context.session.report_progress(seconds, message=words)

        if params.name != NAME:
            raise MCPError(types.INVALID_PARAMS, f"The one tool here is {NAME}.")
        client = context.session.client_params
        return types.CallToolResult.model_validate(
            await tool.call(params.arguments or {}, client.client_info.name if client else "", progress)
        )

    checked_below = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    sdk = Server("afclaude", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)
    application = sdk.streamable_http_app(transport_security=checked_below, max_request_body_size=limits.BODY_BYTES)

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        try:
            if scope["type"] != "lifespan":
                headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
                guard.check_caller(headers)
                guard.check_token(headers)
        except Fault as fault:
            told = [
                (name.encode(), value.encode()) for name, value in {**fault.headers, "content-type": "application/json"}.items()
            ]
            await send({"type": "http.response.start", "status": fault.status, "headers": told})
            await send({"type": "http.response.body", "body": encode(errors.render(fault, "chat"))})
        else:
            await application(scope, receive, send)

    config = uvicorn.Config(
        guarded, log_config=None, ws="none", limit_concurrency=limits.CONNECTIONS, timeout_graceful_shutdown=limits.GRACE_SECONDS
    )
    with signals.handled(lambda _: None, "SIGINT", "SIGTERM"):  # uvicorn raises its signal again once it has stopped
        await uvicorn.Server(config).serve([listener])
