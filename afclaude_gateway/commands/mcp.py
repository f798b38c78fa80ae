"""`afclaude` and `afclaude mcp`: the MCP server, on stdio or on a port."""

from __future__ import annotations

import argparse
import contextlib

from afclaude_translation.errors import GatewayError

from ..config import loader
from ..mcp.stdio import StdioServer
from ..mcp.tool import Tool
from ..system import terminal
from ..system.log import start_logging
from . import listening


async def run(options: argparse.Namespace) -> int:
    """Serves the tool until the client or a signal ends it."""
    with contextlib.closing(Tool(options.config)) as tool:
        if options.port is None and not options.urls:
            await _serve_stdio(tool, options)
        else:
            await _serve_http(tool, options)
    return 0


async def _serve_stdio(tool: Tool, options: argparse.Namespace) -> None:
    # A server that died of bad settings would tell the user nothing, so the tool reports them.
    with contextlib.suppress(GatewayError):
        start_logging(loader.load(options.config).app.home, echo=True)
    if terminal.is_interactive():
        terminal.say(
            "This is the MCP server, waiting for a client. Ctrl+C ends it. "
            "For Claude Code, run `afclaude launch`."
        )
    await StdioServer(tool).serve()


async def _serve_http(tool: Tool, options: argparse.Namespace) -> None:
    settings = loader.load(options.config)
    listener, access = listening.listen(options, settings)
    with listener.socket:
        try:
            from ..mcp import streamable
        except ImportError as error:
            raise GatewayError(
                f"MCP over HTTP needs the `mcp` extra: {error}.",
                'On Python 3.11 or later, install it with `pip install ".[mcp]"` in a clone of '
                'afclaude, or with:\n  pip install "mcp>=2.4,<3"',
            ) from None
        start_logging(settings.app.home, echo=True)
        terminal.say(f"Serving MCP on {listener.url}/mcp.")
        await streamable.serve(tool, listener.socket, access)
