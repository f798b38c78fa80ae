"""MCP over Streamable HTTP, served by the official SDK behind afclaude's own access checks."""

from __future__ import annotations

import socket
from typing import Any

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.transport_security import TransportSecuritySettings
from mcp.shared.exceptions import MCPError

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError, render_error
from afclaude_translation.jsonutil import encode

from .. import __version__
from ..net.peer import Peer
from ..server.access import AccessPolicy
from ..system import signals, tables
from .definition import NAME
from .tool import Tool


async def serve(tool: Tool, listener: socket.socket, access: AccessPolicy) -> None:
    """Serves the tool at /mcp until a signal comes."""
    config = uvicorn.Config(
        _with_access_checks(_build_application(tool), access),
        log_config=None,
        ws="none",
        proxy_headers=False,  # or a caller could name another connection as its own
        limit_concurrency=limits.CONNECTIONS,
        timeout_graceful_shutdown=limits.GRACE_SECONDS,
    )
    # uvicorn raises its signal again once it has stopped.
    with signals.handled(lambda _: None, "SIGINT", "SIGTERM"):
        await uvicorn.Server(config).serve([listener])


def _build_application(tool: Tool) -> Any:
    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate({"tools": [tool.definition()]})

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        async def report(seconds: float, message: str) -> None:
            await context.session.report_progress(seconds, message=message)

        if params.name != NAME:
            raise MCPError(types.INVALID_PARAMS, f"The only tool here is {NAME}.")
        client = context.session.client_params
        client_name = client.client_info.name if client else ""
        result = await tool.call(params.arguments or {}, client_name, report)
        return types.CallToolResult.model_validate(result)

    server = Server(
        "afclaude", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool
    )
    return server.streamable_http_app(
        # `_with_access_checks` does this instead.
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
        max_request_body_size=limits.BODY_BYTES,
    )


def _with_access_checks(application: Any, access: AccessPolicy) -> Any:
    peers: dict[object, Peer] = {}

    def peer_of(scope: Any) -> Peer:
        address = scope["client"]
        # uvicorn makes one address object for each connection. An equal one is a port used again.
        if address not in peers or peers[address].address is not address:
            tables.remember(peers, address, Peer(address, scope["server"]), limits.CONNECTIONS)
        return peers[address]

    async def checked_application(scope: Any, receive: Any, send: Any) -> None:
        try:
            if scope["type"] != "lifespan":
                headers = {
                    name.decode("latin-1"): value.decode("latin-1")
                    for name, value in scope["headers"]
                }
                access.check_origin(headers)
                await access.check_caller(headers, peer_of(scope))
        except GatewayError as error:
            await _send_error(send, error)
            return
        await application(scope, receive, send)

    return checked_application


async def _send_error(send: Any, error: GatewayError) -> None:
    headers = {**error.headers, "content-type": "application/json"}
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": error.status, "headers": encoded})
    await send({"type": "http.response.body", "body": encode(render_error(error, "chat"))})
