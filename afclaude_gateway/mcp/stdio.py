"""MCP over standard input and output, as bytes. A thread reads, since Windows cannot await an inherited pipe."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import threading

from afclaude_dialects import limits
from afclaude_dialects.data import JSON, encode

from .. import signals
from .protocol import INVALID_REQUEST, Session
from .tool import Tool


async def serve(tool: Tool) -> None:
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    turn = threading.Semaphore(16)  # lines that may wait for the loop

    def send(message: JSON) -> None:
        try:
            sys.stdout.buffer.write(encode(message) + b"\n")
            sys.stdout.buffer.flush()
        except OSError:
            ended.set()

    def receive(line: bytes) -> None:
        turn.release()
        if len(line) > limits.BODY_BYTES:
            session.refuse(None, INVALID_REQUEST, f"A message is larger than {limits.BODY_BYTES // limits.MB} MB.")
        elif line.strip():
            session.receive(line)

    def read() -> None:
        # A reader of its own: at exit, Python would wait for the lock of sys.stdin that this thread holds.
        with contextlib.suppress(OSError, RuntimeError), open(0, "rb", closefd=False) as source:
            while turn.acquire() and (line := source.readline(limits.BODY_BYTES + 1)):
                loop.call_soon_threadsafe(receive, line)
                while len(line) >= limits.MB and not line.endswith(b"\n"):
                    line = source.readline(limits.MB)
        with contextlib.suppress(RuntimeError):  # the loop is closed already
            loop.call_soon_threadsafe(ended.set)

    def stop(_: int) -> None:
        for call in session.calls.values():
            call.cancel()
        ended.set()

    session = Session(tool, send)
    with signals.handled(stop, "SIGINT", "SIGTERM", "SIGBREAK"):
        threading.Thread(target=read, daemon=True).start()
        await ended.wait()
        await session.finish()
