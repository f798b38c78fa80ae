"""AFClaude__TraceDir: the bodies of each request and response, in numbered files.

Headers stay out, and tokens are masked.
"""

from __future__ import annotations

import itertools
import logging
import os
import time
from pathlib import Path

from afclaude_translation.errors import redact

from ..system import files, secrets

_serial_numbers = itertools.count(1)


class Trace:
    """The bodies of one client request. With no folder it keeps nothing."""

    def __init__(self, folder: Path | None = None) -> None:
        self.is_on = folder is not None
        self._folder = folder
        self._parts: dict[str, list[bytes]] = {}
        self._prefix = ""
        self.tokens: set[str] = set()  # to mask, besides the secrets of the settings
        if self.is_on:
            started = time.strftime("%Y%m%d-%H%M%S")
            self._prefix = f"{started}-{os.getpid()}-{next(_serial_numbers):05}"

    def add(self, name: str, data: bytes) -> None:
        """Adds to the file of this name."""
        if self.is_on and data:
            self._parts.setdefault(name, []).append(data)

    def save(self) -> None:
        """Writes the files."""
        if self._folder is None:
            return
        try:
            for name, pieces in self._parts.items():
                text = redact(b"".join(pieces).decode("latin-1"))
                masked = secrets.mask(text, *self.tokens).encode("latin-1")
                files.replace(self._folder / f"{self._prefix}-{name}", masked)
        except OSError as error:
            message = "Cannot write a trace to %s: %s. Check AFClaude__TraceDir."
            logging.warning(message, self._folder, error.strerror)
