"""The log: a size-capped file, and a tally of what mattered for the summary after a run. It holds no content."""

from __future__ import annotations

import contextlib
import logging
import os
import time
import traceback
from collections import Counter
from pathlib import Path

from afclaude_dialects import limits
from afclaude_dialects.errors import Fault

from . import home, terminal

_MOST_DISTINCT = 200


class Journal(logging.Handler):
    def __init__(self, folder: Path, echo: bool) -> None:
        super().__init__(logging.WARNING)
        self.path, self._echo = folder / "afclaude.log", echo
        self.tally: Counter[str] = Counter()
        logging.getLogger().handlers[:] = [self]
        logging.captureWarnings(True)

    def emit(self, record: logging.LogRecord) -> None:
        message = terminal.plain(" ".join(record.getMessage().split())[:2000])
        if record.name == "root":  # libraries' messages are for the file alone
            if message in self.tally or len(self.tally) < _MOST_DISTINCT:
                self.tally[message] += 1
            if self._echo:
                with contextlib.suppress(OSError):
                    terminal.say(message)
        if record.exc_info and record.exc_info[0]:  # places only: an exception's text may quote a request
            places = [f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in traceback.extract_tb(record.exc_info[2])]
            message += f" [{record.exc_info[0].__name__} at {' > '.join(places[-8:])}]"
        with contextlib.suppress(OSError):
            if (
                home.append(self.path, f"{time.strftime('%Y-%m-%d %H:%M:%S')} {os.getpid()} {message}\n".encode())
                > limits.LOG_BYTES
            ):
                os.replace(self.path, self.path.with_suffix(".log.1"))


def internal_fault() -> Fault:
    """For an exception that nothing expected. Call it while that is being handled."""
    fault = Fault(
        "afclaude met an error of its own.",
        "Please report it, with the last lines of afclaude.log (`afclaude doctor` shows where).",
        500,
    )
    logging.getLogger("afclaude").exception(fault.message)
    return fault
