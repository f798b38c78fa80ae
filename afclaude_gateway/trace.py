"""AFClaude__TraceDir: the bodies of each request's four legs, in numbered files. Headers stay out, and tokens are masked."""

from __future__ import annotations

import itertools
import logging
import os
import time
from pathlib import Path

from afclaude_dialects.errors import redact

from . import home

_serial = itertools.count(1)


class Trace:
    def __init__(self, folder: Path | None) -> None:
        self._folder, self._attempts = folder, 0
        self._legs: dict[str, list[bytes]] = {}
        self._name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-{next(_serial):05}" if folder else ""

    def attempt(self) -> int:
        self._attempts += 1
        return self._attempts

    def add(self, leg: str, data: bytes) -> None:
        if self._folder and data:
            self._legs.setdefault(leg, []).append(data)

    def save(self) -> None:
        for leg, pieces in self._legs.items() if self._folder else ():
            try:
                home.replace(
                    Path(self._folder or "", f"{self._name}-{leg}"), redact(b"".join(pieces).decode("latin-1")).encode("latin-1")
                )
            except OSError as error:
                logging.warning("Cannot write a trace to %s: %s. Check AFClaude__TraceDir.", self._folder, error.strerror)
                return
