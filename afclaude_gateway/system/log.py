"""The log: a file of bounded size, and counts for the summary after a run. It holds no content.

A thread writes to stderr, so that a pipe that nobody reads stops nothing.
"""

from __future__ import annotations

import contextlib
import logging
import os
import queue
import sys
import threading
import time
import traceback
from collections import Counter
from pathlib import Path

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

from . import files, resources, terminal, wording
from .tables import remember

_MAX_DISTINCT_MESSAGES = 200
_MAX_MESSAGE_LENGTH = 2000
_TRACEBACK_FRAMES = 8
_MAX_WAITING_MESSAGES = 200
_WRITE_SECONDS = 0.1
_MAX_REWORDINGS = 1000

_rewordings: dict[str, str] = {}


class LogHandler(logging.Handler):
    """Writes warnings to the log file, and to stderr too if `echo` is set."""

    def __init__(self, folder: Path, echo: bool) -> None:
        super().__init__(logging.WARNING)
        self.path = folder / "afclaude.log"
        self.counts: Counter[str] = Counter()
        self._echo = echo
        self._stderr: StderrWriter | None = None

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.name == "root":  # libraries' messages are for the file alone
            self._show(_as_shown(message))
        with contextlib.suppress(OSError):
            self._write(_as_one_line(_reworded(message)) + _describe_exception(record))

    def forget(self, message: str) -> None:
        """Leaves a message out of the counts, since it is told in another way."""
        del self.counts[_as_shown(message)]

    def _show(self, message: str) -> None:
        if message in self.counts or len(self.counts) < _MAX_DISTINCT_MESSAGES:
            self.counts[message] += 1
        if self._echo:
            self._stderr = self._stderr or StderrWriter()
            self._stderr.write(terminal.format_message(message))

    def _write(self, message: str) -> None:
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {os.getpid()} {message}\n"
        files.append(self.path, line.encode(), limits.LOG_BYTES)


def start_logging(folder: Path, echo: bool) -> LogHandler:
    """Sends all logging to the log in this folder from now on."""
    handler = LogHandler(folder, echo)
    logging.getLogger().handlers[:] = [handler]
    logging.captureWarnings(True)
    return handler


def reword(words: str, for_the_file: str) -> None:
    """Keeps a host's words out of the file, in whatever message they appear. People share it."""
    if words != for_the_file:
        remember(_rewordings, words, for_the_file, _MAX_REWORDINGS)


def _reworded(message: str) -> str:
    for words in sorted(_rewordings, key=len, reverse=True):  # a longer one may hold a shorter
        message = message.replace(words, _rewordings.get(words, ""))
    return message


def _as_shown(message: str) -> str:
    return _as_one_line(wording.fit(message))


def _as_one_line(message: str) -> str:
    return terminal.printable(" ".join(message.split())[:_MAX_MESSAGE_LENGTH])


def _describe_exception(record: logging.LogRecord) -> str:
    """Gives only the type and the places, since an exception's text may quote a request."""
    exception_type, _, trace = record.exc_info or (None, None, None)
    if exception_type is None:
        return ""
    frames = traceback.extract_tb(trace)[-_TRACEBACK_FRAMES:]
    places = [f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in frames]
    return f" [{exception_type.__name__} at {' > '.join(places)}]"


def unexpected_error() -> GatewayError:
    """Logs the exception that is being handled, and returns the error to show instead."""
    if isinstance(sys.exc_info()[1], MemoryError):
        return resources.out_of_memory_error()
    error = GatewayError(
        "Internal error in afclaude.",
        "Please report it, with its line in afclaude.log (`afclaude doctor` shows where).",
        500,
    )
    logging.getLogger("afclaude").exception(error.message)
    return error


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
