"""MCP over standard input and output, after an `initialize` handshake or a `server/discover`."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from afclaude_translation import limits
from afclaude_translation.jsonutil import (
    JSON,
    MalformedJSONError,
    Output,
    decode,
    encode,
    get_object,
    get_string,
    require,
)

from .. import __version__
from ..system import signals
from ..system.log import unexpected_error
from .definition import NAME
from .tool import Tool

_MAX_WAITING_LINES = 16
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
_METHOD_NOT_FOUND = -32601
_INVALID_PARAMS = -32602
_INTERNAL_ERROR = -32603
_UNSUPPORTED_VERSION = -32022

_SERVER_INFO = {"name": "afclaude", "version": __version__}
_CAPABILITIES: Output = {"tools": {}}
_HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_STATELESS_VERSIONS = ["2026-07-28"]
_META_PREFIX = "io.modelcontextprotocol/"
_STATELESS_FIELDS: Output = {
    "resultType": "complete",
    "_meta": {f"{_META_PREFIX}serverInfo": _SERVER_INFO},
}
_NO_CACHING = {"ttlMs": 0, "cacheScope": "private"}


class StdioServer:
    """Serves one client. A thread reads the input, since Windows cannot await an inherited pipe."""

    def __init__(self, tool: Tool) -> None:
        self._loop = asyncio.get_running_loop()
        self._session = Session(tool, self._send)
        self._ended = asyncio.Event()
        self._free_slots = threading.Semaphore(_MAX_WAITING_LINES)

    async def serve(self) -> None:
        """Serves until the input ends or a signal comes."""
        with signals.handled(self._stop, "SIGINT", "SIGTERM", "SIGBREAK"):
            threading.Thread(target=self._read_lines, daemon=True).start()
            await self._ended.wait()
            await self._session.finish()

    def _stop(self, signal_number: int) -> None:
        for call in self._session.calls.values():
            call.cancel()
        self._ended.set()

    def _send(self, message: Output) -> None:
        try:
            sys.stdout.buffer.write(encode(message) + b"\n")
            sys.stdout.buffer.flush()
        except OSError:
            self._ended.set()

    def _receive(self, line: bytes) -> None:
        self._free_slots.release()
        if len(line) > limits.BODY_BYTES:
            message = f"A message is larger than {limits.BODY_BYTES // limits.MB} MB."
            self._session.send_error(None, INVALID_REQUEST, message)
        elif line.strip():
            self._session.receive(line)

    def _read_lines(self) -> None:
        # Not sys.stdin, whose lock Python would wait for at exit. RuntimeError: the loop is closed.
        with contextlib.suppress(OSError, RuntimeError), open(0, "rb", closefd=False) as stdin:
            while self._free_slots.acquire() and (line := stdin.readline(limits.BODY_BYTES + 1)):
                self._loop.call_soon_threadsafe(self._receive, line)
                while len(line) >= limits.MB and not line.endswith(b"\n"):
                    line = stdin.readline(limits.MB)  # the rest of a line that is too long
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._ended.set)


class _RpcError(Exception):
    def __init__(self, code: int, message: str, **fields: object) -> None:
        self.details = {"code": code, "message": message, **fields}


class Session:
    """One client's conversation with the server. Its requests run side by side."""

    def __init__(self, tool: Tool, send: Callable[[Output], None]) -> None:
        self.calls: dict[str | int, asyncio.Task[None]] = {}
        self._tool = tool
        self._send = send
        self._client_name = ""

    def send_error(self, request_id: object, code: int, message: str) -> None:
        """Answers a request with an error."""
        self._respond(request_id, error={"code": code, "message": message})

    def receive(self, line: bytes) -> None:
        """Takes one message from the client."""
        try:
            message = decode(line)
        except MalformedJSONError as problem:
            code = INVALID_REQUEST if _is_json(line) else PARSE_ERROR
            self.send_error(None, code, f"{problem}. Send one JSON-RPC message a line.")
            return
        is_response = "method" not in message and ("result" in message or "error" in message)
        if is_response:
            return
        request_id: Any = message.get("id")
        if not _is_request(message):
            known_id = request_id if _is_id(request_id) else None
            self.send_error(known_id, INVALID_REQUEST, "This is not a JSON-RPC 2.0 request.")
        elif "id" not in message:
            self._read_notification(message)
        else:
            self._start_call(request_id, message)

    async def finish(self) -> None:
        """Ends the session. A script that pipes its requests in still gets the quick answers."""
        if self.calls:
            await asyncio.wait(self.calls.values(), timeout=limits.GRACE_SECONDS)
        for request_id, call in self.calls.items():
            if call.cancel():
                message = "The input ended before the answer came. Keep it open until then."
                self.send_error(request_id, _INTERNAL_ERROR, message)

    def _respond(self, request_id: object, **fields: object) -> None:
        self._send({"jsonrpc": "2.0", "id": request_id, **fields})

    def _read_notification(self, message: JSON) -> None:
        params = message.get("params")
        if message["method"] == "notifications/cancelled" and isinstance(params, dict):
            request_id: Any = params.get("requestId")
            if _is_id(request_id) and request_id in self.calls:
                self.calls[request_id].cancel()

    def _start_call(self, request_id: str | int, message: JSON) -> None:
        self.calls = {other: call for other, call in self.calls.items() if not call.done()}
        if request_id in self.calls:
            self.send_error(request_id, INVALID_REQUEST, "A request with this id is still running.")
            return
        self.calls[request_id] = asyncio.ensure_future(self._serve(request_id, message))

    async def _serve(self, request_id: str | int, message: JSON) -> None:
        try:
            result = await self._dispatch(message["method"], get_object(message, "params"))
            self._respond(request_id, result=result)
        except _RpcError as error:
            self._respond(request_id, error=error.details)
        except MalformedJSONError as problem:
            self.send_error(request_id, _INVALID_PARAMS, f"{problem}.")
        except Exception:
            self.send_error(request_id, _INTERNAL_ERROR, str(unexpected_error()))

    async def _dispatch(self, method: str, params: JSON) -> Output:
        meta = get_object(params, "_meta")
        is_stateless = _check_stateless_version(meta)
        client = get_object(params, "clientInfo") or get_object(meta, f"{_META_PREFIX}clientInfo")
        self._client_name = get_string(client, "name") or self._client_name
        common = _STATELESS_FIELDS if is_stateless else {}
        if method == "initialize":
            return _initialize(params)
        if method == "server/discover":
            offer = {"supportedVersions": _STATELESS_VERSIONS, "capabilities": _CAPABILITIES}
            return {**_STATELESS_FIELDS, **_NO_CACHING, **offer}
        if method == "ping":
            return common
        if method == "tools/list":
            caching = _NO_CACHING if is_stateless else {}
            return {**common, **caching, "tools": [self._tool.definition()]}
        if method == "tools/call":
            return common | await self._call_tool(params, meta)
        raise _RpcError(_METHOD_NOT_FOUND, f"There is no method {method[:80]!r}.")

    async def _call_tool(self, params: JSON, meta: JSON) -> Output:
        progress_token = meta.get("progressToken")
        session = str(meta.get("threadId") or os.environ.get("CLAUDE_CODE_SESSION_ID", ""))

        async def report(seconds: float, message: str) -> None:
            if progress_token is None:
                return
            progress = {"progressToken": progress_token, "progress": seconds, "message": message}
            self._send({"jsonrpc": "2.0", "method": "notifications/progress", "params": progress})

        if require(params, "name", str) != NAME:
            raise _RpcError(_INVALID_PARAMS, f"The only tool here is {NAME}.")
        return await self._tool.call(
            get_object(params, "arguments"), self._client_name, report, session
        )


def _initialize(params: JSON) -> Output:
    version = params.get("protocolVersion")
    if version not in _HANDSHAKE_VERSIONS:
        version = _HANDSHAKE_VERSIONS[-1]
    return {"protocolVersion": version, "capabilities": _CAPABILITIES, "serverInfo": _SERVER_INFO}


def _check_stateless_version(meta: JSON) -> bool:
    """Returns whether a request is stateless, or raises if its version is unknown."""
    version = get_string(meta, f"{_META_PREFIX}protocolVersion")
    if version and version not in _STATELESS_VERSIONS:
        data = {"supported": _STATELESS_VERSIONS, "requested": version}
        raise _RpcError(_UNSUPPORTED_VERSION, "Unsupported protocol version.", data=data)
    return bool(version)


def _is_request(message: JSON) -> bool:
    if message.get("jsonrpc") != "2.0" or not isinstance(message.get("method"), str):
        return False
    return "id" not in message or _is_id(message["id"])


def _is_id(value: object) -> bool:
    return type(value) in (str, int)


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True
