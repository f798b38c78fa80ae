"""Stops a chat of connected Codex that began with OpenAI, and says how to go on.

A chat keeps its provider, so `connect` points OpenAI's own address here. Such a request has
OpenAI's key and not the service's. Its body is not read.
"""

from __future__ import annotations

from afclaude_translation.errors import GatewayError

from ..net.server import Exchange
from ..proxy.dispatcher import Dispatcher
from ..server.routes import HttpEndpoint
from ..sessions import session_files


def endpoints(base_path: str) -> list[HttpEndpoint]:
    """Returns the endpoints that stand in for all of OpenAI's."""
    path = f"{base_path}/.*"
    return [
        HttpEndpoint("GET", path, _refuse_websocket, "responses", is_public=True),
        HttpEndpoint("POST", path, _refuse_chat, "responses", is_public=True),
    ]


async def _refuse_websocket(dispatcher: Dispatcher, exchange: Exchange) -> None:
    """After this status Codex posts its request at once. After any other it tries for a while."""
    exchange.respond(426, {}, b"{}")


async def _refuse_chat(dispatcher: Dispatcher, exchange: Exchange) -> None:
    chat = exchange.head.headers.get("thread-id", "")
    if not session_files.is_plain_id(chat):
        chat = "ID"
    raise GatewayError(
        "This chat began with OpenAI, and Codex is connected to Foundry, so it was not sent.",
        f"To go on with a copy on Foundry, run `codex fork {chat}`. "
        "To use OpenAI again, run `afclaude disconnect codex`.",
    )
