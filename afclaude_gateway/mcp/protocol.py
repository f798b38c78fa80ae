"""MCP's JSON-RPC, in both eras: the `initialize` handshake, and stateless requests after `server/discover`."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable
from typing import Any

from afclaude_dialects import limits
from afclaude_dialects.data import JSON, Malformed, decode, need, section, string

from .. import __version__
from ..journal import internal_fault
from . import tool

SERVER = {"name": "afclaude", "version": __version__}
PARSE_ERROR, INVALID_REQUEST = -32700, -32600
_NO_SUCH_METHOD, _INVALID_PARAMS, _INTERNAL, _UNSUPPORTED_VERSION = -32601, -32602, -32603, -32022
_HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_STATELESS_VERSIONS = ["2026-07-28"]
_META = "io.modelcontextprotocol/"
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}


class _Refused(Exception):
    def __init__(self, code: int, message: str, **more: object) -> None:
        self.error = {"code": code, "message": message, **more}


class Session:
    def __init__(self, asker: tool.Tool, send: Callable[[JSON], None]) -> None:
        self._tool, self._send = asker, send
        self._client = ""
        self.calls: dict[str | int, asyncio.Task[None]] = {}

    def refuse(self, request_id: object, code: int, message: str) -> None:
        self._send({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}})

    def receive(self, line: bytes) -> None:
        try:
            message = decode(line)
        except Malformed as error:
            return self.refuse(
                None, INVALID_REQUEST if _is_json(line) else PARSE_ERROR, f"{error}. Send one JSON-RPC message a line."
            )
        request_id: Any = message.get("id")
        usable = type(request_id) in (str, int)
        if "method" not in message and ("result" in message or "error" in message):
            return None
        if message.get("jsonrpc") != "2.0" or not isinstance(message.get("method"), str) or ("id" in message and not usable):
            return self.refuse(request_id if usable else None, INVALID_REQUEST, "This is no JSON-RPC 2.0 request.")
        if not usable:
            return self._notified(message)
        if request_id in self.calls and not self.calls[request_id].done():
            return self.refuse(request_id, INVALID_REQUEST, "A request with this id is still running.")
        self.calls = {other: call for other, call in self.calls.items() if not call.done()}
        self.calls[request_id] = asyncio.ensure_future(self._serve(request_id, message))
        return None

    async def finish(self) -> None:
        """At the end of input. A script that pipes its requests in still gets the quick answers, and is told of the others."""
        if self.calls:
            await asyncio.wait(self.calls.values(), timeout=limits.GRACE_SECONDS)
        for request_id, call in self.calls.items():
            if call.cancel():
                self.refuse(request_id, _INTERNAL, "The input ended before the answer came. Keep it open until then.")

    def _notified(self, message: JSON) -> None:
        if message["method"] == "notifications/cancelled" and isinstance(message.get("params"), dict):
            request_id = message["params"].get("requestId")
            if type(request_id) in (str, int) and request_id in self.calls:
                self.calls[request_id].cancel()

    async def _serve(self, request_id: str | int, message: JSON) -> None:
        try:
            self._send(
                {"jsonrpc": "2.0", "id": request_id, "result": await self._result(message["method"], section(message, "params"))}
            )
        except _Refused as refusal:
            self._send({"jsonrpc": "2.0", "id": request_id, "error": refusal.error})
        except Malformed as error:
            self.refuse(request_id, _INVALID_PARAMS, f"{error}.")
        except Exception:
            self.refuse(request_id, _INTERNAL, str(internal_fault()))

    async def _result(self, method: str, params: JSON) -> JSON:
        meta = section(params, "_meta")
        version = string(meta, f"{_META}protocolVersion")
        if version and version not in _STATELESS_VERSIONS:
            raise _Refused(
                _UNSUPPORTED_VERSION,
                "Unsupported protocol version.",
                data={"supported": _STATELESS_VERSIONS, "requested": version},
            )
        self._client = string(section(params, "clientInfo") or section(meta, f"{_META}clientInfo"), "name") or self._client
        stateless = (
            {"resultType": "complete", "_meta": {f"{_META}serverInfo": SERVER}} if version or method == "server/discover" else {}
        )
        if method == "initialize":
            agreed = (
                params["protocolVersion"] if params.get("protocolVersion") in _HANDSHAKE_VERSIONS else _HANDSHAKE_VERSIONS[-1]
            )
            return {"protocolVersion": agreed, "capabilities": {"tools": {}}, "serverInfo": SERVER}
        if method == "server/discover":
            return {**stateless, **_UNCACHED, "supportedVersions": _STATELESS_VERSIONS, "capabilities": {"tools": {}}}
        if method == "ping":
            return stateless
        if method == "tools/list":
            return {**stateless, **(_UNCACHED if version else {}), "tools": [self._tool.definition()]}
        if method != "tools/call":
            raise _Refused(_NO_SUCH_METHOD, f"There is no method {method[:80]!r}.")
        if need(params, "name", str) != tool.NAME:
            raise _Refused(_INVALID_PARAMS, f"The one tool here is {tool.NAME}.")

        async def progress(seconds: float, words: str) -> None:
            if (token := meta.get("progressToken")) is not None:
                self._send(
                    {
                        "jsonrpc": "2.0",
                        "method": "notifications/progress",
                        "params": {"progressToken": token, "progress": seconds, "message": words},
                    }
                )

        return {**stateless, **await self._tool.call(section(params, "arguments"), self._client, progress)}


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True
