"""MCP over standard input and output, as bytes."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import threading

from afclaude_translation import limits
from afclaude_translation.jsonutil import Output, encode

from ..system import signals
from .protocol import INVALID_REQUEST, Session
from .tool import Tool

_MAX_WAITING_LINES = 16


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
