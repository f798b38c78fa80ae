"""Writes to stderr from a thread, so that a pipe that nobody reads stops nothing."""

from __future__ import annotations

import contextlib
import queue
import sys
import threading

_MAX_WAITING_MESSAGES = 200
_WRITE_SECONDS = 0.1


class StderrWriter:
    """Prints messages in order. While stderr is blocked, those past a limit are dropped."""

    def __init__(self) -> None:
        self._messages: queue.Queue[tuple[str, threading.Event]] = queue.Queue()
        self._last_written = threading.Event()
        self._last_written.set()
        threading.Thread(target=self._write_messages, daemon=True).start()

    def write(self, message: str) -> None:
        """Prints a message. It waits a moment for that, unless stderr is known to be blocked."""
        if self._messages.qsize() >= _MAX_WAITING_MESSAGES:
            return
        is_blocked = not self._last_written.is_set()
        self._last_written = threading.Event()
        self._messages.put((message, self._last_written))
        if not is_blocked:
            self._last_written.wait(_WRITE_SECONDS)

    def _write_messages(self) -> None:
        # Not sys.stderr, whose lock Python would wait for at exit.
        encoding = getattr(sys.stderr, "encoding", None)
        with (
            contextlib.suppress(OSError),
            open(2, "w", encoding=encoding, errors="replace", closefd=False) as stderr,
        ):
            while True:
                message, written = self._messages.get()
                print(message, file=stderr, flush=True)
                written.set()
