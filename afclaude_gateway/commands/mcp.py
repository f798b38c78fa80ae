"""`afclaude` and `afclaude mcp`: the MCP server, on stdio or on a port."""

from __future__ import annotations

import argparse
import contextlib

from afclaude_dialects.errors import Fault

from .. import settings, terminal
from ..journal import Journal
from ..mcp import stdio
from ..mcp.tool import Tool
from . import listening


async def run(options: argparse.Namespace) -> int:
    with contextlib.closing(Tool(options.config)) as tool:
        await (_on_stdio(tool, options) if options.port is None and not options.urls else _on_http(tool, options))
    return 0


async def _on_stdio(tool: Tool, options: argparse.Namespace) -> None:
    with contextlib.suppress(Fault):  # a server that died would tell the user nothing, so the tool reports it
        Journal(settings.load(options.config).home, echo=True)
    if terminal.interactive():
        terminal.say("This is the MCP server, waiting for a client. Ctrl+C ends it. For Claude Code, run `afclaude launch`.")
    await stdio.serve(tool)


async def _on_http(tool: Tool, options: argparse.Namespace) -> None:
    loaded = settings.load(options.config)
    listener, guard, url = listening.listen(options, loaded)
    with listener:
        try:
            from ..mcp import streamable
        except ImportError:
            cure = 'On Python 3.11 or later, install it with `pip install ".[mcp]"` in a clone of afclaude, or with:\n'
            cure += '  pip install "mcp>=2.4,<3"'
            raise Fault("MCP over HTTP needs the `mcp` extra.", cure) from None
        Journal(loaded.home, echo=True)
        terminal.say(f"Serving MCP on {url}/mcp.")
        await streamable.serve(tool, listener, guard)
